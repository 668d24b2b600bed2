"""Scores every item, which is fastest in a small catalogue."""

import numpy as np

from engine.arrays import FloatMatrix, Floats, FloatVector, IntMatrix, Ints, IntVector
from engine.features import UNKNOWN
from engine.history.states import States, item_of, state_of
from engine.loops import compiled, loop
from engine.rules.permits import Permits
from engine.search.selection import LOWEST, count_above, improve

_GROUPS = 256
_SPARES = 4  # for the items that a rule forbids
_HALVINGS = 10


class ExactSearch:
    def __init__(self, item_vectors: Floats) -> None:
        self._item_vectors = item_vectors
        self._items = np.arange(len(item_vectors), dtype=np.int32)

    def candidates(self, states: States, vectors: Floats, permits: Permits, count: int) -> Ints:
        chosen = np.zeros((states.users, count), np.int32)
        scores, scratch = vectors @ self._item_vectors.T, np.empty(count + _GROUPS, np.float32)
        _choose(states, permits, self._items, scores, scratch, chosen)
        return chosen


@loop
def _choose(
    states: States,
    permits: Permits,
    items: IntVector,
    scores: FloatMatrix,
    scratch: FloatVector,
    chosen: IntMatrix,
) -> None:
    """Uses the scores up. A floor under them spares most of the checks and the sorting."""
    best, maxima = scratch[:-_GROUPS], scratch[-_GROUPS:]
    for user in range(len(chosen)):
        state, own = state_of(states, user), scores[user]
        # The encoder is not taught to rank seen items low, so they would spoil the floor.
        tokens = state.tokens[-len(own) :]
        for token in range(len(tokens) if permits.exclude_seen else 0):
            item = item_of(tokens, token)
            own[np.uint32(item if item < len(own) else UNKNOWN)] = LOWEST
        for floor in (_floor(own, maxima, len(best) + _SPARES), LOWEST):
            best[:] = LOWEST
            improve(permits, user, state, items, own, chosen[user], best, floor)
            if best[-1] > LOWEST:
                break


@compiled
def _floor(scores: FloatVector, maxima: FloatVector, count: int) -> np.float32:
    """Returns a score that so many items exceed, from the maxima of interleaved groups."""
    maxima[:] = LOWEST
    for start in range(0, len(scores), _GROUPS):
        part = scores[start : start + _GROUPS]
        for group in range(len(part)):
            maxima[group] = part[group] if part[group] > maxima[group] else maxima[group]
    low, high = np.float32(np.inf), LOWEST
    for group in range(_GROUPS):
        low = min(low, maxima[group]) if maxima[group] > LOWEST else low
        high = max(high, maxima[group])
    if count_above(maxima, low) < count:
        return LOWEST
    for _ in range(_HALVINGS):
        middle = np.float32((low + high) / 2)
        low, high = (middle, high) if count_above(maxima, middle) >= count else (low, middle)
    return low
