"""Each log's past, and the rounds in which its later events are streamed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import polars as pl

from benchmarks import data
from engine.log import Log
from schemas.catalogue import Item
from schemas.event import Event

HOUR_MS = 3_600_000
_GLOBO_CUT_MS = 1507122000000
_SLICE_MS, _LONGEST_NEWS_STEP_MS = 20_000, HOUR_MS // 2
_EVENTS_PER_USER = 100


@dataclass(frozen=True)
class Protocol:
    past: Log
    rounds: list[list[Event]]  # each has a user at most once
    longest_step_ms: float = float("inf")
    # Each is given with its item's first event. Earlier, it would tell what is going to be taken.
    later_items: Sequence[Item] = ()

    def with_records(self) -> Iterator[tuple[list[Item], list[Event]]]:
        waiting = {item.item_id: item for item in self.later_items}
        for events in self.rounds:
            yield [waiting.pop(e.item_id) for e in events if e.item_id in waiting], events

    def targets(self) -> dict[tuple[str, int], str]:
        """For each judged event, by user and time, the other item that its user took next."""
        latest, targets = {}, {}
        for event in (event for events in self.rounds for event in events):
            before, latest[event.user_id] = latest.get(event.user_id), event
            is_move = before and before.item_id != event.item_id
            if is_move and event.timestamp - before.timestamp <= self.longest_step_ms:
                targets[before.user_id, before.timestamp] = event.item_id
        return targets


def protocol(name: str, validation: bool) -> Protocol:
    """For validation, the test's events are left out and the cut is earlier."""
    log = data.real_log(name)
    if name == "globo":
        cut, time = _GLOBO_CUT_MS - validation * 2 * HOUR_MS, pl.col("timestamp")
        past = log.events.filter(time.is_between(cut - 24 * HOUR_MS, cut, "left"))
        later = Log(log.events.filter(time.is_between(cut, cut + 2 * HOUR_MS, "left")))
        return Protocol(Log(past), list(_slices(later)), _LONGEST_NEWS_STEP_MS)
    events = log.events[: int(0.9 * len(log.events))] if validation else log.events
    cut, by_user = int(0.9 * len(events)), defaultdict(list)
    for event in Log(events[cut:]).iter_events():
        by_user[event.user_id].append(event)
    rounds = zip_longest(*(own[:_EVENTS_PER_USER] for own in by_user.values()))
    known = set(events["item_id"][:cut])
    return Protocol(
        Log(events[:cut], [item for item in log.items if item.item_id in known]),
        [list(filter(None, each)) for each in rounds],
        later_items=[item for item in log.items if item.item_id not in known],
    )


def _slices(log: Log) -> Iterator[list[Event]]:
    events, start = {}, 0
    for event in log.iter_events():
        if events and (event.user_id in events or event.timestamp > start + _SLICE_MS):
            yield list(events.values())
            events = {}
        start = start if events else event.timestamp
        events[event.user_id] = event
    yield list(events.values())
