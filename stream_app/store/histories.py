"""Loads users' histories."""

import sys
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from engine.features import DISLIKE, EVENT, NOT_WATCHED
from engine.history.history import History
from schemas import limits
from stream_app.store.database import Database
from stream_app.store.dialects import rows_parameter
from stream_app.store.tables import events, users

_TYPE_BITS = 3
_Numbers = list[int] | None
_COLUMNS = msgspec.json.Decoder(tuple[list[str] | None, _Numbers, _Numbers, _Numbers])


class HistoryReader:
    """One statement reads a user's revision and events, so that they are of one moment."""

    def __init__(self, database: Database) -> None:
        self._database, self._limit = database, limits.MAX_HISTORY_EVENTS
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
        found = {history.user_id: history for history in _histories(rows)}
        return [found[user_id] if user_id in found else History(user_id) for user_id in user_ids]

    def _gathered(self, source: sa.FromClause) -> sa.Select[str]:
        """The server's time goes with the number of columns, so the type shares one."""
        own: Any = source.c
        watch_ms = sa.func.coalesce(sa.cast(own.watch_ms, sa.BigInteger), NOT_WATCHED)
        columns = (own.item_id, own.id, own.timestamp, watch_ms * 2**_TYPE_BITS + own.type)
        return sa.select(self._database.dialect.gather(*columns))


def _histories(rows: Sequence[Sequence[Any]]) -> Iterator[History]:
    """Converts all the users' events at once, since numpy's calls cost more than one user's."""
    item_ids, ends = list[str](), []
    numbers = array("q"), array("q"), array("q")
    for *_, gathered in rows:
        own_ids, *own_numbers = _COLUMNS.decode(gathered or "[[], [], [], []]")
        if own_ids:
            item_ids += own_ids
            for column, values in zip(numbers, own_numbers, strict=True):
                column.fromlist(values or [])
        ends.append(len(item_ids))
    arrivals, timestamps, packed = (np.frombuffer(column, np.int64) for column in numbers)
    starts = [0, *ends[:-1]]
    events = np.empty(len(item_ids), EVENT)
    events["time"], events["type"] = timestamps, packed % 2**_TYPE_BITS
    events["watch_ms"] = packed >> _TYPE_BITS

    # The server mostly returns a user's events in their order already.
    gaps = np.diff(timestamps)
    falls = np.flatnonzero((gaps < 0) | ((gaps == 0) & (np.diff(arrivals) < 0))) + 1
    unsorted = set(np.searchsorted(ends, np.setdiff1d(falls, starts), "right").tolist())
    for number, (user_id, sequence, revision, attributes, _) in enumerate(rows):
        own = slice(starts[number], ends[number])
        own_ids, own_events = item_ids[own], events[own]
        if number in unsorted:
            order = np.lexsort((arrivals[own], timestamps[own]))
            own_ids, own_events = list(map(own_ids.__getitem__, order.tolist())), own_events[order]
        yield History(user_id, own_ids, own_events, _profile(attributes), sequence, revision)


def _profile(attributes: str | None) -> dict[str, str]:
    """Users share most names and values, so each is kept once."""
    decoded = msgspec.json.decode(attributes) if attributes else {}
    return {sys.intern(name): sys.intern(value) for name, value in decoded.items()}
