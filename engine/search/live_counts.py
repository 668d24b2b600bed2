"""Counts what users are taking now, overall and after each item, in bounded memory.

A count fades with time. It is kept as its base-2 log plus the number of half-lives since the epoch,
so counts compare at any time and nothing has to be swept.

A user counts once for an item in six hours, and for about `USER_LIMIT` items an hour. So an event
that is seen twice counts once, and a bot weighs no more than an eager reader.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from engine.arrays import (
    Array,
    DoubleMatrix,
    DoubleVector,
    Exactly,
    IntVector,
    LongVector,
)
from engine.features import UNKNOWN
from engine.loops import compiled, loop
from engine.rules.permits import holds
from engine.search.live_successors import LiveSuccessors, add_successor

# An item's counts: of all interactions, and of those that were a step from another item.
MINUTES, HOUR, DAY, MINUTES_OF_STEPS, HOUR_OF_STEPS = range(5)
HALF_LIVES_MS = (5 * 60_000, 40 * 60_000, 6 * 3_600_000, 5 * 60_000, 40 * 60_000)
ALL_ITEMS = UNKNOWN  # the row that holds the total
USER_LIMIT = 30
WARM_UP_EVENTS = 50_000  # the latest, with which new counts start
POPULAR = 128
_ONCE_IN_MINUTES = 6 * 60
_LONGEST_STEP_MS = 3_600_000
_WITNESSES = 4  # users whose events must agree before the clock moves
_USER_SLOTS, _PAIR_SLOTS = 1 << 17, 1 << 19
# Times are shifted, so that the zeros in a new table lie far in the past.
_EPOCH_MS = 64 * HALF_LIVES_MS[DAY]

# Each has the latest of the users, or of the pairs of a user and an item, whose hash leads there.
_USER = np.dtype(
    [
        ("user", np.int64),
        ("time", np.int64),
        ("item", np.int32),
        ("item before", np.int32),
        ("load", np.float32),  # the items counted, less one for each two minutes since
    ],
    align=True,
)
_PAIR = np.dtype([("tag", np.int32), ("minute", np.int32)])


class LiveCounts(NamedTuple):
    counts: DoubleMatrix  # [items, half-lives]
    popular: IntVector
    popular_counts: DoubleVector
    successors: LiveSuccessors
    users: Annotated[Array, Exactly(_USER, 1)]
    pairs: Annotated[Array, Exactly(_PAIR, 1)]
    witnesses: Annotated[Array, Exactly(_USER, 1)]  # the latest distinct users, the newest first
    clock: LongVector  # one time, which no one user can move

    @classmethod
    def empty(cls, items: int) -> LiveCounts:
        return cls(
            np.zeros((items, len(HALF_LIVES_MS))),
            np.zeros(POPULAR, np.int32),
            np.zeros(POPULAR),
            LiveSuccessors.empty(items),
            np.zeros(_USER_SLOTS, _USER),
            np.zeros(_PAIR_SLOTS, _PAIR),
            np.zeros(_WITNESSES, _USER),
            np.zeros(1, np.int64),
        )


def faded_users(live: LiveCounts, item: int) -> dict[str, float]:
    scales = {"5 minutes": MINUTES, "40 minutes": HOUR, "6 hours": DAY}
    if item == UNKNOWN or not live.counts[item, DAY]:
        return dict.fromkeys(scales, 0.0)
    logs = live.counts[item] - live.clock[0] / np.array(HALF_LIVES_MS)
    return {name: round(float(np.exp2(logs[column])), 1) for name, column in scales.items()}


@loop
def count(live: LiveCounts, users: LongVector, items: IntVector, times: LongVector) -> None:
    """Adds some interactions. A user is any number, and events without a time are left out."""
    if not len(users) == len(items) == len(times):
        raise IndexError("each event needs one user, one item and one time")
    for event in range(len(items)):
        if not 0 <= items[event] < len(live.counts):
            raise IndexError("an item lies outside the live counts")
        if times[event] > 0 and items[event] != UNKNOWN:
            _count_event(live, users[event], items[event], times[event] + _EPOCH_MS)


@compiled
def _mixed(number: int) -> int:
    """Returns 63 bits that each depend on all of the number's."""
    bits = np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64((bits ^ bits >> np.uint64(32)) >> np.uint64(1)))


@compiled
def _count_event(live: LiveCounts, user: int, item: int, time: int) -> None:
    own, hashed = live.users[_mixed(user) % _USER_SLOTS], _mixed(_mixed(user) + item)
    if own["user"] != user:
        own["user"], own["time"], own["item"], own["load"] = user, 0, UNKNOWN, 0
    pair, tag, minute = live.pairs[hashed % _PAIR_SLOTS], np.int32(hashed >> 32), time // 60_000
    is_repeat = pair["tag"] == tag and minute < pair["minute"] + _ONCE_IN_MINUTES
    elapsed, previous, before = time - own["time"], own["item"], own["item before"]
    is_step = 0 <= elapsed <= _LONGEST_STEP_MS and previous != item
    if elapsed > 0 or (elapsed == 0 and not is_repeat):
        if previous != item:
            own["item before"] = previous if is_step else UNKNOWN
        own["time"], own["item"] = time, item
        own["load"] = max(0, own["load"] - USER_LIMIT * elapsed / 3_600_000)
    if is_repeat or own["load"] > USER_LIMIT - 1:
        return
    pair["tag"], pair["minute"], own["load"] = tag, minute, own["load"] + 1

    time = min(time, _advance_clock(live, user, time))
    for column in range(len(HALF_LIVES_MS) if is_step else MINUTES_OF_STEPS):
        one = time / HALF_LIVES_MS[column]
        live.counts[item, column] = _log_sum(live.counts[item, column], one)
        live.counts[ALL_ITEMS, column] = _log_sum(live.counts[ALL_ITEMS, column], one)
    _note_popular(live, item)
    if is_step:
        add_successor(live.successors, previous, item, time, False)
        if before != UNKNOWN:
            add_successor(live.successors, before, item, time, True)


@compiled
def _log_sum(first: float, second: float) -> float:
    return max(first, second) + math.log2(1 + math.exp2(-abs(first - second)))


@compiled
def _advance_clock(live: LiveCounts, user: int, time: int) -> int:
    """Moves the clock to the earliest time of the latest few users, and returns it."""
    witnesses, leaving = live.witnesses, _WITNESSES - 1
    for place in range(_WITNESSES):
        leaving = place if witnesses[place]["user"] == user else leaving
    agreed = time
    for place in range(_WITNESSES - 1, 0, -1):
        if place <= leaving:
            witnesses[place] = witnesses[place - 1]
        if witnesses[place]["time"]:
            agreed = min(agreed, witnesses[place]["time"])
    witnesses[0]["user"], witnesses[0]["time"] = user, time
    live.clock[0] = max(live.clock[0], agreed)
    return int(live.clock[0])


@compiled
def _note_popular(live: LiveCounts, item: int) -> None:
    """Keeps the items with the highest counts of the last hour."""
    own, place = live.counts[item, HOUR], 0
    if holds(live.popular, item):
        while live.popular[place] != item:
            place += 1
    else:
        for other in range(POPULAR):
            place = other if live.popular_counts[other] < live.popular_counts[place] else place
    if own >= live.popular_counts[place]:
        live.popular[place], live.popular_counts[place] = item, own
