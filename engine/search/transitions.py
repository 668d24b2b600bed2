"""Which item follows which, counted. Embeddings blur the rare, exact steps that this keeps."""

import math
from typing import NamedTuple

import numpy as np

from engine.arrays import FloatCube, IntMatrix
from engine.features import LAYOUT, UNKNOWN
from engine.history.states import States, Tokens, is_rejected, item_of, state_of
from engine.loops import compiled, loop
from engine.rules.permits import Permits
from engine.search.tally import Tally, choose_strongest, clear, place_for

NEXT, NEAR = range(2)
_RECENT_ITEMS = 8
_DECAY = 0.7
_SCALE = 100.0  # a share of 1% begins to count
_COLUMNS = LAYOUT.signals_of("transitions")
_FIRST_COLUMN, _SIGNALS = _COLUMNS.start, _COLUMNS.stop - _COLUMNS.start
_SOURCES = LAYOUT.signals[_COLUMNS].index("transitions.sources")


class Transitions(NamedTuple):
    """For each item, the items that users took around it, and how often each came next and near."""

    successors: IntMatrix  # [items, successors]
    shares: FloatCube  # [items, successors, 2]


@loop
def propose(
    states: States, permits: Permits, counts: Transitions, tally: Tally, chosen: IntMatrix
) -> None:
    """Writes the strongest successors of each user's recent items."""
    for user in range(len(chosen)):
        state = state_of(states, user)
        _gather(state.tokens, counts, tally, False)
        choose_strongest(tally, permits, user, state, chosen[user])


@loop
def describe(
    states: States, counts: Transitions, tally: Tally, candidates: IntMatrix, signals: FloatCube
) -> None:
    for user in range(len(candidates)):
        _gather(state_of(states, user).tokens, counts, tally, True)
        for column in range(candidates.shape[1]):
            sums = tally.sums[tally.place_of[candidates[user, column]]]
            for signal in range(_SIGNALS):
                if sums[signal]:
                    scaled = np.float32(1) + np.float32(_SCALE) * sums[signal]
                    signals[user, column, _FIRST_COLUMN + signal] = math.log(scaled)
        clear(tally)


@compiled
def _gather(tokens: Tokens, counts: Transitions, tally: Tally, for_signals: bool) -> None:
    length, ago, weight = len(tokens), 0, np.float32(1)
    for token in range(length - 1, max(-1, length - 1 - 4 * _RECENT_ITEMS), -1):
        recent = item_of(tokens, token)
        is_same_visit = token < length - 1 and recent == item_of(tokens, token + 1)
        if is_same_visit or is_rejected(tokens, token):
            continue
        recent = recent if recent < len(counts.successors) else UNKNOWN
        # The latest item has two signals of its own, the one before it two, the others share two.
        column = 2 * min(ago, 2)
        successors, shares = counts.successors[recent], counts.shares[recent]
        for rank in range(len(successors)):
            if successors[rank] == UNKNOWN:
                break
            place = np.uint32(place_for(tally, successors[rank]))
            if for_signals:
                tally.sums[place, column] += weight * shares[rank, NEXT]
                tally.sums[place, column + 1] += weight * shares[rank, NEAR]
                tally.sums[place, _SOURCES] += np.float32(1 / _SCALE)
            else:
                tally.strengths[place] += weight * shares[rank, NEAR]
        ago, weight = ago + 1, weight * np.float32(_DECAY)
        if ago == _RECENT_ITEMS:
            break
