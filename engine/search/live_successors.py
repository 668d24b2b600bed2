"""What has lately followed each item, for as many items as are active at one time."""

import math
from typing import NamedTuple

import numpy as np

from engine.arrays import FloatCube, IntMatrix, IntVector, LongVector
from engine.loops import compiled
from engine.rules.permits import holds

# A successor's counts: how often it came next, lately and over hours, and next but one.
NEXT_LATELY, NEXT, SECOND = range(3)
HALF_LIVES_MS = (15 * 60_000, 2 * 3_600_000, 2 * 3_600_000)
SUCCESSORS = 48
NO_ROW = 0  # stays empty
_ROWS = 65_536
_ROWS_TRIED = 8  # of which the least lately used goes to another item
_FADING_STEP_MS = 60_000
_MOST_HALF_LIVES, _TINY = 30, np.float32(1e-9)  # these keep floats from the slow subnormal range


class LiveSuccessors(NamedTuple):
    row_of: IntVector  # for each item
    owners: IntVector  # each row's item; the first holds the row that was given out last
    items: IntMatrix  # [rows, SUCCESSORS], padded
    counts: FloatCube  # [rows, half-lives, SUCCESSORS + 1], the last of which is the total
    times: LongVector  # at which each row's counts stand

    @classmethod
    def empty(cls, items: int, rows: int = _ROWS) -> LiveSuccessors:
        return cls(
            np.zeros(items, np.int32),
            np.zeros(rows, np.int32),
            np.zeros((rows, SUCCESSORS), np.int32),
            np.zeros((rows, len(HALF_LIVES_MS), SUCCESSORS + 1), np.float32),
            np.zeros(rows, np.int64),
        )


@compiled
def faded(elapsed_ms: int, kind: int) -> np.float32:
    return np.float32(math.exp2(-min(elapsed_ms / HALF_LIVES_MS[kind], _MOST_HALF_LIVES)))


@compiled
def add_successor(
    table: LiveSuccessors, earlier: int, item: int, time: int, is_second: bool
) -> None:
    """A new successor takes the place of the weakest."""
    row = table.row_of[earlier] or _new_row(table, earlier, time)
    items, counts, elapsed, own = table.items[row], table.counts[row], time - table.times[row], 0
    if elapsed > _FADING_STEP_MS:
        for kind in range(len(HALF_LIVES_MS)):
            factor = faded(elapsed, kind)
            for place in range(SUCCESSORS + 1):
                counts[kind, place] = counts[kind, place] * factor + _TINY
        table.times[row], elapsed = time, 0
    if holds(items, item):
        while items[own] != item:
            own += 1
    else:
        weakest = np.float32(np.inf)
        for place in range(SUCCESSORS):
            strength = (counts[NEXT, place] + counts[SECOND, place] / 2) * (items[place] != 0)
            own, weakest = place if strength < weakest else own, min(strength, weakest)
        items[own], counts[:, own] = item, 0
    for kind in range(SECOND if is_second else NEXT_LATELY, SECOND + is_second):
        one = 1 / faded(elapsed, kind) if elapsed > 0 else faded(-elapsed, kind)
        counts[kind, own] += one
        counts[kind, SUCCESSORS] += one


@compiled
def _new_row(table: LiveSuccessors, item: int, time: int) -> int:
    rows = len(table.owners) - 1
    row = tried = table.owners[0] % rows + 1
    for _ in range(_ROWS_TRIED - 1):
        tried = tried % rows + 1
        row = tried if table.times[tried] < table.times[row] else row
    table.row_of[table.owners[row]] = NO_ROW
    table.owners[0], table.owners[row], table.row_of[item], table.times[row] = row, item, row, time
    table.items[row], table.counts[row] = 0, 0
    return int(row)
