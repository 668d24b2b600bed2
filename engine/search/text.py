"""Candidates and signals from the likeness of items' texts."""

import numpy as np

from engine.arrays import (
    ByteMatrix,
    FloatCube,
    FloatMatrix,
    IntMatrix,
    IntVector,
    TinyMatrix,
    TinyVector,
)
from engine.features import LAYOUT, TEXT_STEPS, UNKNOWN
from engine.history.states import States, Tokens, item_of, latest_accepted, previous_move, state_of
from engine.loops import compiled, loop
from engine.rules.permits import Permits
from engine.search.tally import Tally, choose_strongest, place_for

VISITS = 5  # the user's latest, with which a candidate is compared
_DECAY = 0.6  # from one visit to the one before it
_LATEST, _RECENT, _BEST = LAYOUT.signal_columns("text", "latest", "recent", "best")


@compiled
def _latest_items(tokens: Tokens, items: IntVector) -> int:
    """Writes the items of the user's latest accepted visits, and returns how many there are."""
    token = len(tokens) - 1
    for visit in range(len(items)):
        token = latest_accepted(tokens, token)
        if token < 0:
            return visit
        items[visit], token = item_of(tokens, token), previous_move(tokens, token)
    return len(items)


@compiled
def _cosine(first: TinyVector, second: TinyVector) -> float:
    total = np.int32(0)
    for axis in range(len(first)):
        total = np.int32(total + np.int32(first[axis]) * np.int32(second[axis]))
    return float(total) / TEXT_STEPS**2


@loop
def propose(
    states: States,
    permits: Permits,
    neighbours: IntMatrix,
    similarities: ByteMatrix,
    tally: Tally,
    items: IntVector,
    chosen: IntMatrix,
) -> None:
    """Writes the items whose text is most like that of each user's latest ones."""
    for user in range(len(chosen)):
        state = state_of(states, user)
        for visit in range(_latest_items(state.tokens, items)):
            item = items[visit] if items[visit] < len(neighbours) else UNKNOWN
            for rank in range(neighbours.shape[1]):
                if neighbours[item, rank] != UNKNOWN:
                    strength = _DECAY**visit * float(similarities[item, rank]) ** 2
                    tally.strengths[place_for(tally, neighbours[item, rank])] += strength
        choose_strongest(tally, permits, user, state, chosen[user])


@loop
def describe(
    states: States, vectors: TinyMatrix, items: IntVector, candidates: IntMatrix, signals: FloatCube
) -> None:
    """A candidate is not compared with itself, since other signals tell of repeats."""
    for user in range(len(candidates)):
        visits = _latest_items(state_of(states, user).tokens, items)
        for column in range(candidates.shape[1]):
            candidate, signal, weight = candidates[user, column], signals[user, column], 1.0
            for visit in range(visits):
                if items[visit] != candidate:
                    cosine = 2 * _cosine(vectors[candidate], vectors[items[visit]])
                    signal[_LATEST] += cosine * (visit == 0)
                    signal[_RECENT] += cosine * weight
                    signal[_BEST] = max(signal[_BEST], cosine)
                weight *= _DECAY


@loop
def summarise(states: States, vectors: TinyMatrix, items: IntVector, sums: FloatMatrix) -> None:
    """Writes for each user a vector whose product with an item's is the sum of their cosines."""
    for user in range(len(sums)):
        for visit in range(_latest_items(state_of(states, user).tokens, items)):
            weight, own = np.float32(_DECAY**visit / TEXT_STEPS**2), vectors[items[visit]]
            for axis in range(len(own)):
                sums[user, axis] += weight * own[axis]
