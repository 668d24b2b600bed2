"""Loads users' histories."""

import sys
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from engine.arrays import Array, Ints
from engine.features import DISLIKE, EVENT, IMPRESSION, NOT_WATCHED
from engine.history.amounts import NO_DURATION, amount_levels
from engine.history.history import History, full_context
from schemas import limits
from schemas.event_types import EventTypes
from stream_app.store.database import Database
from stream_app.store.details import NO_DETAILS, decode_details
from stream_app.store.dialects import rows_parameter
from stream_app.store.tables import events, users

_TYPE_BITS = 4
_Numbers = list[int] | None


class HistoryReader:
    """One statement reads a user's revision and events, so that they are of one moment."""

    def __init__(self, database: Database, types: EventTypes) -> None:
        self._database, self._types, self._limit = database, types, limits.MAX_HISTORY_EVENTS
        wanted = database.dialect.among_rows
        user = sa.select(users.c.user_id, users.c.sequence, users.c.revision, users.c.attributes)
        whole = self._gathered(events).where(events.c.user_id == users.c.user_id).scalar_subquery()
        within_limit = sa.case((users.c.sequence <= self._limit, whole))
        self._select_whole = user.add_columns(within_limit).where(wanted(users.c.user_id))
        # Past the limit only the latest events count, but a dislike holds for good.
        kept_first = map(sa.desc, (events.c.type == DISLIKE, events.c.timestamp, events.c.id))
        kept = sa.select(events).where(wanted(events.c.user_id)).order_by(*kept_first)
        latest = self._gathered(kept.limit(self._limit).subquery()).scalar_subquery()
        self._select_latest = user.add_columns(latest).where(wanted(users.c.user_id))

    def histories(self, user_ids: Sequence[str]) -> list[History]:
        with self._database.reading(large=True) as connection:
            rows = list(connection.execute(self._select_whole, rows_parameter(user_ids)).all())
            for number, row in enumerate(rows):
                if row[1] > self._limit:
                    latest = connection.execute(self._select_latest, rows_parameter([row[0]]))
                    rows[number] = latest.first() or row
        found = {history.user_id: history for history in _histories(rows, self._types)}
        return [found[user_id] if user_id in found else History(user_id) for user_id in user_ids]

    def _gathered(self, source: sa.FromClause) -> sa.Select[str]:
        """The server's time goes with the number of columns, so the type shares one."""
        own: Any = source.c
        watch_ms = sa.func.coalesce(sa.cast(own.watch_ms, sa.BigInteger), NOT_WATCHED)
        columns = (own.item_id, own.id, own.timestamp, watch_ms * 2**_TYPE_BITS + own.type)
        gather, is_detailed = self._database.dialect.gather, own.details.is_not(None)
        is_detailed |= own.duration_ms.is_not(None) & own.watch_ms.is_not(None)
        detailed = gather(own.id, own.duration_ms, own.details, only=is_detailed)
        return sa.select(sa.literal("[") + gather(*columns) + "," + detailed + "]")


class _Columns(msgspec.Struct, array_like=True):
    item_ids: list[str] | None
    arrivals: _Numbers
    timestamps: _Numbers
    watches_and_types: _Numbers


class _DetailedColumns(msgspec.Struct, array_like=True):
    """Has only the events with details, or with both a watch time and a duration."""

    arrivals: _Numbers
    durations_ms: list[int | None] | None
    details: list[str | None] | None


_GATHERED = msgspec.json.Decoder(tuple[_Columns, _DetailedColumns])
_NOTHING_GATHERED = "[[[], [], [], []], [[], [], []]]"


def _histories(rows: Sequence[Sequence[Any]], types: EventTypes) -> Iterator[History]:
    """Converts all the users' events at once, since numpy's calls cost more than one user's."""
    item_ids, ends, detailed = list[str](), [], []
    numbers = array("q"), array("q"), array("q")
    for *_, gathered in rows:
        own, own_detailed = _GATHERED.decode(gathered or _NOTHING_GATHERED)
        item_ids += own.item_ids or []
        own_numbers = own.arrivals, own.timestamps, own.watches_and_types
        for column, values in zip(numbers, own_numbers, strict=True):
            column.fromlist(values or [])
        ends.append(len(item_ids))
        detailed.append(own_detailed)
    arrivals, timestamps, packed = (np.frombuffer(column, np.int64) for column in numbers)
    starts = [0, *ends[:-1]]
    events = np.empty(len(item_ids), EVENT)
    events["time"], events["type"] = timestamps, packed % 2**_TYPE_BITS
    events["watch_ms"] = packed >> _TYPE_BITS
    events["amount"] = _amounts(events["watch_ms"])

    # The server mostly returns a user's events in their order already.
    gaps = np.diff(timestamps)
    falls = np.flatnonzero((gaps < 0) | ((gaps == 0) & (np.diff(arrivals) < 0))) + 1
    unsorted = set(np.searchsorted(ends, np.setdiff1d(falls, starts), "right").tolist())
    for number, (user_id, sequence, revision, attributes, _) in enumerate(rows):
        span = slice(starts[number], ends[number])
        own_ids, own_events, own_arrivals = item_ids[span], events[span], arrivals[span]
        if number in unsorted:
            order = np.lexsort((own_arrivals, timestamps[span]))
            own_ids = list(map(own_ids.__getitem__, order.tolist()))
            own_events, own_arrivals = own_events[order], own_arrivals[order]
        names, context = None, None
        if detailed[number].arrivals:
            own_events, names, context = _with_details(
                own_events, own_arrivals, detailed[number], types
            )
        profile = _profile(attributes)
        yield History(user_id, own_ids, own_events, profile, sequence, revision, names, context)


def _amounts(watch_ms: Ints) -> Ints:
    count = len(watch_ms)
    return amount_levels(watch_ms, np.full(count, NO_DURATION), np.full(count, np.nan))


def _with_details(
    bare: Array, arrivals: Ints, detailed: _DetailedColumns, types: EventTypes
) -> tuple[Array, list[str | None] | None, dict[str, str] | None]:
    """Returns one user's events, the names of their declared types, and their latest context."""
    by_arrival, events = np.argsort(arrivals), bare.copy()
    places = by_arrival[np.searchsorted(arrivals, detailed.arrivals or [], sorter=by_arrival)]
    details = [decode_details(text) if text else NO_DETAILS for text in detailed.details or ()]
    events["amount"][places] = amount_levels(
        events["watch_ms"][places],
        np.array([each or NO_DURATION for each in detailed.durations_ms or ()]),
        np.array([each.value for each in details], float),
    )
    tokens, kinds = np.flatnonzero(events["type"] != IMPRESSION), events["type"]
    latest_token = int(tokens[-1]) if len(tokens) else None
    names, context = list[str | None]([None]) * len(events), None
    for place, own in zip(places.tolist(), details, strict=True):
        if own.name:
            names[place] = own.name
            kinds[place] = types.signal_now(own.name, own.value, kinds[place])
        if place == latest_token:
            context = full_context(own.context, own.surface)
    return events, names if any(names) else None, context


def _profile(attributes: str | None) -> dict[str, str]:
    """Users share most names and values, so each is kept once."""
    decoded = msgspec.json.decode(attributes) if attributes else {}
    return {sys.intern(name): sys.intern(value) for name, value in decoded.items()}
