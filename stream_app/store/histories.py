"""Loads users' histories."""

import sys
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from engine.arrays import Array
from engine.features import DISLIKE, EVENT, IMPRESSION, NOT_WATCHED
from engine.history.amounts import NO_DURATION, amount_levels
from engine.history.history import History, full_context
from schemas import limits
from schemas.event_types import EventTypes
from stream_app.store.block_format import ABSENT
from stream_app.store.details import NO_DETAILS, Details, decode_details
from stream_app.store.event_columns import EventColumns, event_columns
from stream_app.store.links import decode_link
from stream_app.store.user_events import UserEvents, UserRow


class HistoryReader:
    def __init__(self, user_events: UserEvents, types: EventTypes) -> None:
        self._user_events, self._types = user_events, types

    def histories(self, user_ids: Sequence[str]) -> list[History]:
        """An id that has joined a user gives that user's history, under that user's id."""
        limit, rows, joined_to = limits.MAX_HISTORY_EVENTS, [], {}
        for row in self._user_events.rows(user_ids, most=limit):
            if row.link and not (link := decode_link(row.link)).is_shared:
                joined_to[row.user_id] = link.to
            elif row.stored > limit:
                since_ms = self._user_events.start_of_latest(row.user_id, limit)
                rows += self._user_events.rows([row.user_id], since_ms)
            else:
                rows.append(row)
        found = {history.user_id: history for history in _histories(rows, self._types, limit)}
        if others := list(set(joined_to.values()) - found.keys()):
            found |= zip(others, self.histories(others), strict=True)
        found |= {alias: found[user_id] for alias, user_id in joined_to.items()}
        return [found[user_id] if user_id in found else History(user_id) for user_id in user_ids]


def _histories(rows: Sequence[UserRow], types: EventTypes, limit: int) -> Iterator[History]:
    """Converts all the users' events at once, since numpy's calls cost more than one user's."""
    columns = event_columns([row.bodies for row in rows], [row.loose for row in rows]).in_order()
    if any(row.stored > limit for row in rows):
        columns = _within_limit(columns, limit)
    details = [decode_details(text) if text else NO_DETAILS for text in columns.details]
    events, places = _events(columns.numbers, details, types), columns.numbers["details"]
    starts = np.searchsorted(columns.owners, np.arange(len(rows) + 1)).tolist()
    all_names = None
    if any(each.name for each in details):
        all_names = np.array([each.name for each in details], object)[places].tolist()
    for number, row in enumerate(rows):
        span = slice(starts[number], starts[number + 1])
        names = all_names[span] if all_names else None
        context = _latest_context(columns.numbers[span], details) if len(details) > 1 else None
        yield History(
            row.user_id,
            columns.item_ids[span],
            events[span],
            _profile(row.attributes),
            row.sequence,
            row.revision,
            names if names and any(names) else None,
            context,
        )


def _within_limit(columns: EventColumns, limit: int) -> EventColumns:
    """Past the limit only a user's latest events count, but a dislike holds for good."""
    kept = []
    for owner in np.unique(columns.owners).tolist():
        own = np.flatnonzero(columns.owners == owner)
        dislikes_last = np.argsort(columns.numbers["type"][own] == DISLIKE, kind="stable")
        kept.append(np.sort(own[dislikes_last[-limit:]]))
    return columns.take(np.concatenate(kept)) if kept else columns


def _events(numbers: Array, details: Sequence[Details], types: EventTypes) -> Array:
    events, places = np.empty(len(numbers), EVENT), numbers["details"]
    events["time"], events["type"] = numbers["time"], numbers["type"]
    watch_ms = np.where(numbers["watch_ms"] == ABSENT, NOT_WATCHED, numbers["watch_ms"])
    durations_ms = np.where(numbers["duration_ms"] == ABSENT, NO_DURATION, numbers["duration_ms"])
    values = np.array([each.value for each in details], float)[places]
    events["watch_ms"], events["amount"] = watch_ms, amount_levels(watch_ms, durations_ms, values)
    if any(each.name for each in details):
        signals = np.array([types.signal_now(e.name or "", e.value, ABSENT) for e in details])
        events["type"] = np.where(signals[places] == ABSENT, numbers["type"], signals[places])
    return events


def _latest_context(numbers: Array, details: Sequence[Details]) -> dict[str, str] | None:
    tokens = np.flatnonzero(numbers["type"] != IMPRESSION)
    latest = details[numbers["details"][tokens[-1]]] if len(tokens) else NO_DETAILS
    return full_context(latest.context, latest.surface)


def _profile(attributes: str | None) -> dict[str, str]:
    """Users share most names and values, so each is kept once."""
    decoded = msgspec.json.decode(attributes) if attributes else {}
    return {sys.intern(name): sys.intern(value) for name, value in decoded.items()}
