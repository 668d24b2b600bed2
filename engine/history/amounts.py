"""Sorts an event's amount into a few levels: how much of the item was watched, or its value."""

import math

import numpy as np

from engine.arrays import ByteVector, DoubleVector, Floats, Ints, LongVector
from engine.features import AMOUNT_LEVELS, NOT_WATCHED
from engine.loops import compiled, loop

NO_AMOUNT = 0
NO_DURATION = 0
_SHARE_EDGES = (0.05, 0.15, 0.35, 0.65, 0.9, 1.2)  # the last level is for replays
_WATCH_EDGES_MS = (3_000, 10_000, 30_000, 90_000, 300_000, 1_200_000)  # without a duration
_FIRST_SHARE = NO_AMOUNT + 1
_FIRST_WATCH = _FIRST_SHARE + len(_SHARE_EDGES) + 1
_NEGATIVE_VALUE = _FIRST_WATCH + len(_WATCH_EDGES_MS) + 1
_FIRST_VALUE = _NEGATIVE_VALUE + 1
# Small values are ratings, which need fine steps. Larger ones get a level for each doubling.
_SMALL_DOUBLINGS, _STEPS_IN_A_SMALL_DOUBLING = 3.5, 4


@compiled
def _level(watch_ms: int, duration_ms: int, value: float) -> int:
    if watch_ms != NOT_WATCHED and duration_ms != NO_DURATION:
        level = _FIRST_SHARE
        for share in _SHARE_EDGES:
            level += watch_ms >= share * duration_ms
        return level
    if watch_ms != NOT_WATCHED:
        level = _FIRST_WATCH
        for edge_ms in _WATCH_EDGES_MS:
            level += watch_ms >= edge_ms
        return level
    if math.isnan(value):
        return NO_AMOUNT
    if value < 0:
        return _NEGATIVE_VALUE
    doublings = math.log2(1 + value)
    steps = doublings + (_STEPS_IN_A_SMALL_DOUBLING - 1) * min(doublings, _SMALL_DOUBLINGS)
    return min(AMOUNT_LEVELS - 1, _FIRST_VALUE + int(steps))


@compiled
def with_item_duration(level: int, watch_ms: int, duration_ms: int) -> int:
    """Turns a bare watch time into a share, for an event that came without its item's duration."""
    if _FIRST_WATCH <= level < _NEGATIVE_VALUE:
        return _level(watch_ms, duration_ms, math.nan)
    return level


def amount_level(watch_ms: int | None, duration_ms: int | None, value: float | None) -> int:
    if watch_ms is None and value is None:
        return NO_AMOUNT
    return _one_level(
        NOT_WATCHED if watch_ms is None else watch_ms,
        duration_ms or NO_DURATION,
        math.nan if value is None else value,
    )


def amount_levels(watch_ms: Ints, durations_ms: Ints, values: Floats) -> Ints:
    """Takes `NOT_WATCHED`, `NO_DURATION` and NaN for what an event lacks."""
    levels = np.empty(len(watch_ms), np.uint8)
    columns = np.array(watch_ms, np.int64), np.array(durations_ms, np.int64)
    _all_levels(*columns, np.array(values, np.float64), levels)
    return levels


@loop
def _one_level(watch_ms: int, duration_ms: int, value: float) -> int:
    return _level(watch_ms, duration_ms, value)


@loop
def _all_levels(
    watch_ms: LongVector, durations_ms: LongVector, values: DoubleVector, levels: ByteVector
) -> None:
    if not len(watch_ms) == len(durations_ms) == len(values) == len(levels):
        raise IndexError("each event needs one watch time, one duration and one value")
    for event in range(len(levels)):
        levels[event] = _level(watch_ms[event], durations_ms[event], values[event])
