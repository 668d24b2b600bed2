"""Counts the transitions that `transitions` serves."""

from typing import NamedTuple

import numpy as np

from engine.arrays import FloatCube, FloatMatrix, Floats, IntMatrix, Ints, IntVector, LongVector
from engine.loops import compiled, loop
from engine.search.transitions import NEAR, NEXT

_SUCCESSORS = 48
_REACH = 8
_BACKWARD = 0.5
_PRIOR_INTERACTIONS = 3


class _Steps(NamedTuple):
    items: IntVector  # each user's, in order
    users: IntVector
    by_item: LongVector  # their places, sorted by item
    starts: LongVector  # of each item's among those


def count_successors(items: Ints, users: Ints, catalogue_size: int) -> tuple[Ints, Floats]:
    """Returns for each item those that users took around it, and how often next and near."""
    by_item = np.argsort(items, kind="stable")
    steps = _Steps(
        items, users, by_item, np.searchsorted(items[by_item], np.arange(catalogue_size + 1))
    )
    successors = np.zeros((catalogue_size, _SUCCESSORS), np.int32)
    shares = np.zeros((catalogue_size, _SUCCESSORS, 2), np.float32)
    scratch = np.zeros((catalogue_size, 2), np.float32), np.empty(catalogue_size, np.int32)
    _count(steps, *scratch, successors, shares)
    return successors, shares


@loop
def _count(
    steps: _Steps, counts: FloatMatrix, met: IntVector, successors: IntMatrix, shares: FloatCube
) -> None:
    for item in range(len(successors)):
        found, best, kept = _count_around(steps, item, counts, met), successors[item], 0
        for number in range(found):
            other = met[number]
            if kept == len(best) and counts[other, NEAR] <= counts[best[-1], NEAR]:
                continue
            kept = min(kept + 1, len(best))
            place = kept - 1
            while place and counts[best[place - 1], NEAR] < counts[other, NEAR]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = other
        total = steps.starts[item + 1] - steps.starts[item] + _PRIOR_INTERACTIONS
        for place in range(kept):
            shares[item, place, NEXT] = counts[best[place], NEXT] / total
            shares[item, place, NEAR] = counts[best[place], NEAR] / total
        for number in range(found):
            counts[met[number]] = 0


@compiled
def _count_around(steps: _Steps, item: int, counts: FloatMatrix, met: IntVector) -> int:
    """Returns how many other items it has met."""
    items, users, found = steps.items, steps.users, 0
    for number in range(steps.starts[item], steps.starts[item + 1]):
        place = steps.by_item[number]
        for other_place in range(max(0, place - _REACH), min(len(items), place + _REACH + 1)):
            other, distance = items[other_place], other_place - place
            if other == item or users[other_place] != users[place]:
                continue
            if not counts[other, NEAR]:
                met[found] = other
                found += 1
            counts[other, NEXT] += distance == 1
            counts[other, NEAR] += 1 / distance if distance > 0 else _BACKWARD / -distance
    return found
