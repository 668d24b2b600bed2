"""Sums up what speaks for each of a few hundred items, for one user at a time."""

from typing import NamedTuple

import numpy as np

from engine.arrays import FloatMatrix, FloatVector, IntVector, ShortVector
from engine.history.states import State
from engine.loops import compiled
from engine.rules.permits import Permits
from engine.search.selection import LOWEST, improve

PLACES, COLUMNS = 1024, 8
NO_PLACE = 0  # stands for every item that is not in the tally, and has sums of zero


class Tally(NamedTuple):
    """Each user leaves it empty. A source adds fewer than `PLACES` items."""

    items: IntVector  # by place; the first holds how many there are
    strengths: FloatVector
    sums: FloatMatrix
    place_of: ShortVector  # for each item
    best: FloatVector  # the strengths of the chosen items

    @classmethod
    def empty(cls, items: int) -> Tally:
        return cls(
            np.zeros(PLACES, np.int32),
            np.zeros(PLACES, np.float32),
            np.zeros((PLACES, COLUMNS), np.float32),
            np.zeros(items, np.uint16),
            np.zeros(PLACES, np.float32),
        )


@compiled
def place_for(tally: Tally, item: int) -> int:
    """Returns an item's place, and gives it one if it has none."""
    number = np.uint32(item)
    is_first = tally.place_of[number] == NO_PLACE  # so often that a branch would be mispredicted
    tally.items[0] += is_first
    place = np.uint16(tally.place_of[number] + is_first * tally.items[0])
    tally.place_of[number], tally.items[place] = place, item
    return int(place)


@compiled
def choose_strongest(
    tally: Tally, permits: Permits, user: int, state: State, chosen: IntVector
) -> None:
    """Writes the strongest items that the user may be shown, and empties the tally."""
    end, best = tally.items[0] + 1, tally.best[: len(chosen)]
    best[:] = LOWEST
    improve(permits, user, state, tally.items[1:end], tally.strengths[1:end], chosen, best)
    clear(tally)


@compiled
def clear(tally: Tally) -> None:
    end = tally.items[0] + 1
    for place in range(1, end):
        tally.place_of[np.uint32(tally.items[place])] = NO_PLACE
    tally.strengths[:end] = 0
    tally.sums[:end] = 0
    tally.items[0] = 0
