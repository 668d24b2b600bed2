"""Which item follows which, counted. Embeddings blur the rare, exact steps that this keeps."""

from typing import NamedTuple

import numpy as np

from engine.arrays import (
    FloatCube,
    FloatMatrix,
    Floats,
    FloatVector,
    IntMatrix,
    Ints,
    IntVector,
    ShortVector,
)
from engine.features import LAYOUT, UNKNOWN
from engine.history.states import States, Tokens, item_of, state_of
from engine.loops import compiled, loop
from engine.rules.permits import Permits, holds
from engine.search.selection import LOWEST, count_above, improve

NEXT, NEAR = range(2)
_RECENT_ITEMS = 8
_DECAY = 0.7
_SCALE = 100.0  # a share of 1% begins to count
_COLUMNS = LAYOUT.signals_of("transitions")
_SIGNALS = _COLUMNS.stop - _COLUMNS.start
_SOURCES = LAYOUT.signals[_COLUMNS].index("transitions.sources")


class _Counts(NamedTuple):
    """For each item, the items that users took around it, and how often each came next and near."""

    successors: IntMatrix  # [items, successors]
    shares: FloatCube  # [items, successors, 2]


class _Gathered(NamedTuple):
    """The successors of one user's recent items. Place 0 stands for all other items."""

    items: IntVector
    strengths: FloatVector
    sums: FloatMatrix  # [places, signals]
    place_of: ShortVector  # for each item of the catalogue; left as it was found


class Transitions:
    def __init__(self, successors: Ints, shares: Floats) -> None:
        self._counts = _Counts(successors, shares)
        most = _RECENT_ITEMS * successors.shape[1] + 1
        self._scratch = _Gathered(
            np.zeros(most, np.int32),
            np.zeros(most, np.float32),
            np.zeros((most, 8), np.float32),
            np.zeros(len(successors), np.uint16),
        )

    def mix_and_describe(
        self, states: States, permits: Permits, added: int, retrieved: Ints, signals: Floats
    ) -> Ints:
        """Returns the candidates with the strongest few successors in place of the last, and
        writes their columns of `signals`."""
        candidates, sums = retrieved.copy(), np.empty((*retrieved.shape, _SIGNALS), np.float32)
        strongest = np.empty(added, np.int32), np.empty(added, np.float32)
        _describe(states, permits, self._counts, self._scratch, *strongest, candidates, sums)
        signals[..., _COLUMNS] = np.log1p(sums)
        return candidates

    def best(self, states: States, permits: Permits, count: int) -> Ints:
        """Returns [users, count], the strongest first."""
        nothing = np.zeros((states.users, count), np.int32)
        signals = np.empty((*nothing.shape, len(LAYOUT.signals)), np.float32)
        return self.mix_and_describe(states, permits, count, nothing, signals)[:, ::-1]


@loop
def _describe(
    states: States,
    permits: Permits,
    counts: _Counts,
    gathered: _Gathered,
    strongest: IntVector,
    best: FloatVector,
    candidates: IntMatrix,
    signals: FloatCube,
) -> None:
    items, strengths, sums, place_of = gathered
    for user in range(len(candidates)):
        state, own = state_of(states, user), candidates[user]
        count = _gather(state.tokens, counts, gathered)
        if len(strongest):
            best[:] = LOWEST
            improve(permits, user, state, items[1:count], strengths[1:count], strongest, best)
            _mix_in(strongest[: count_above(best, LOWEST)], own)
        for column in range(len(own)):
            place = place_of[own[column]] if own[column] < len(place_of) else 0
            for signal in range(_SIGNALS):
                signals[user, column, signal] = np.float32(_SCALE) * sums[place, signal]
        for place in range(count):
            place_of[np.uint32(items[place])] = 0
        strengths[:count] = 0
        sums[:count] = 0


@compiled
def _gather(tokens: Tokens, counts: _Counts, gathered: _Gathered) -> int:
    """Returns how many places it has filled."""
    items, strengths, sums, place_of = gathered
    length, count, ago, weight = len(tokens), 1, 0, np.float32(1)
    for token in range(length - 1, max(-1, length - 1 - 4 * _RECENT_ITEMS), -1):
        recent = item_of(tokens, token)
        if token < length - 1 and recent == item_of(tokens, token + 1):
            continue
        # The latest item has two signals of its own, the one before it two, the others share two.
        column = 2 * min(ago, 2)
        successors, shares = counts.successors[recent], counts.shares[recent]
        for rank in range(len(successors)):
            item = np.uint32(successors[rank])
            if item == UNKNOWN:
                break
            is_first = place_of[item] == 0  # as often as not, so a branch would be mispredicted
            place = np.uint16(place_of[item] + is_first * count)
            count += is_first
            place_of[item], items[place] = place, item
            sums[place, column] += weight * shares[rank, NEXT]
            sums[place, column + 1] += weight * shares[rank, NEAR]
            sums[place, _SOURCES] += np.float32(1 / _SCALE)
            strengths[place] += weight * shares[rank, NEAR]
        ago, weight = ago + 1, weight * np.float32(_DECAY)
        if ago == _RECENT_ITEMS:
            break
    return count


@compiled
def _mix_in(items: IntVector, candidates: IntVector) -> None:
    """Makes sure that the items are candidates, in place of the last."""
    last = len(candidates) - 1
    for place in range(len(items)):
        if not holds(candidates, items[place]):
            while holds(items, candidates[last]):
                last -= 1
            candidates[last] = items[place]
