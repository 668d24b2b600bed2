"""Keeps the best items that a user may be shown, from scores that come a part at a time."""

import numpy as np

from engine.arrays import FloatMatrix, Floats, FloatVector, IntMatrix, Ints, IntVector
from engine.history.states import State, States, state_of
from engine.loops import compiled, loop
from engine.rules.permits import Permits, may_recommend

_BLOCK = 32
LOWEST = np.float32(-np.inf)


def best_allowed(states: States, permits: Permits, items: Ints, scores: Floats, count: int) -> Ints:
    """Returns [users, count], best first and padded. The arrays have a row a user, or one."""
    chosen = np.zeros((states.users, count), np.int32)
    _choose_for_each(states, permits, items, scores, chosen, np.empty(count, np.float32))
    return chosen


@loop
def _choose_for_each(
    states: States,
    permits: Permits,
    items: IntMatrix,
    scores: FloatMatrix,
    chosen: IntMatrix,
    best: FloatVector,
) -> None:
    for user in range(len(chosen)):
        best[:] = LOWEST
        own, own_scores = items[min(user, len(items) - 1)], scores[min(user, len(scores) - 1)]
        improve(permits, user, state_of(states, user), own, own_scores, chosen[user], best)


@compiled
def count_above(scores: FloatVector, bar: np.float32) -> int:
    """Has no early exit, so that it compiles to vector instructions."""
    count = np.int32(0)
    for column in range(len(scores)):
        count = np.int32(count + np.int32(scores[column] > bar))
    return int(count)


@compiled
def improve(
    permits: Permits,
    user: int,
    state: State,
    items: IntVector,
    scores: FloatVector,
    chosen: IntVector,
    best: FloatVector,
    floor: np.float32 = LOWEST,
) -> None:
    """Puts the items that beat the floor and one of the chosen in their places.

    `best` has the scores of the chosen.
    """
    count, found, bar = len(chosen), count_above(best, LOWEST), max(floor, best[-1])
    for start in range(0, len(scores), _BLOCK):
        block = scores[start : start + _BLOCK]
        if not count_above(block, bar):
            continue
        for column in range(len(block)):
            score, item = block[column], items[start + column]
            if not (score > bar and may_recommend(permits, user, state, item)):
                continue
            found = min(found + 1, count)
            place = found - 1
            while place > 0 and best[place - 1] < score:
                best[place], chosen[place] = best[place - 1], chosen[place - 1]
                place -= 1
            best[place], chosen[place] = score, item
            bar = max(floor, best[count - 1])
