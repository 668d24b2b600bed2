"""The stored events, by user or in bulk."""

from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from engine.history.interactions import Interactions
from engine.search.trending_sample import ANY_TIME, WINDOW_EVENTS
from schemas.event import Event
from schemas.event_types import EventType, EventTypes
from schemas.fields import wall_clock_ms
from stream_app.store.database import Database
from stream_app.store.details import NO_DETAILS, decode_details
from stream_app.store.dialects import rows_parameter
from stream_app.store.erasure import Erasures
from stream_app.store.histories import HistoryReader
from stream_app.store.tables import GIVEN_ID, IS_ENGAGEMENT, events, users
from stream_app.store.unchecked import UncheckedLists
from stream_app.store.writer import EventWriter

_MOST_SCANNED = 500_000  # events, in search of other users'
_INTERACTIONS = sa.select(
    events.c.user_id, events.c.item_id, events.c.timestamp, events.c.id
).where(IS_ENGAGEMENT)


def _event(row: sa.Row[*tuple[Any, ...]]) -> Event:
    details = decode_details(row.details) if row.details else NO_DETAILS
    return Event(
        row.user_id,
        row.item_id,
        EventType(row.type),
        row.timestamp,
        row.identity[1:] if row.identity.startswith(GIVEN_ID) else None,
        row.watch_ms,
        row.duration_ms,
        details.name,
        details.value,
        details.context,
        details.surface,
        row.list_id,
    )


class EventStore:
    def __init__(
        self, database: Database, erasures: Erasures, unchecked: UncheckedLists, types: EventTypes
    ) -> None:
        self._database, self.types = database, types
        self.append = EventWriter(database, erasures, unchecked).append
        self.histories = HistoryReader(database, types).histories
        wanted = database.dialect.among_rows(users.c.user_id)
        self._select_revisions = sa.select(users.c.user_id, users.c.revision).where(wanted)

    def revisions(self, user_ids: Collection[str]) -> dict[str, int]:
        """0 for a user of whom nothing is stored."""
        revisions = dict.fromkeys(user_ids, 0)
        if user_ids:
            with self._database.reading() as connection:
                found = connection.execute(self._select_revisions, rows_parameter(list(user_ids)))
                revisions.update(found.all())
        return revisions

    def events_of(self, user_id: str, latest: int | None = None) -> list[Event]:
        query = sa.select(events).where(events.c.user_id == user_id).limit(latest)
        with self._database.reading() as connection:
            rows = connection.execute(
                query.order_by(events.c.timestamp.desc(), events.c.id.desc())
            ).all()
        return list(map(_event, reversed(rows)))

    def user_ids(self, after: str, limit: int) -> list[str]:
        query = sa.select(users.c.user_id).where(users.c.user_id > after).order_by(users.c.user_id)
        with self._database.reading() as connection:
            return list(connection.scalars(query.limit(limit)))

    def user_count(self) -> int:
        with self._database.reading() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(users)) or 0

    def last_arrival(self) -> int:
        with self._database.reading() as connection:
            return connection.scalar(sa.select(sa.func.max(events.c.id))) or 0

    def arrival_after(self, number: int) -> int:
        """0 if there is none."""
        with self._database.reading() as connection:
            return (
                connection.scalar(sa.select(sa.func.min(events.c.id)).where(events.c.id > number))
                or 0
            )

    def count_between(self, after: int, last: int, at_most: int) -> int:
        """By arrival number, of which repeats use some up."""
        arrived = sa.select(events.c.id).where(events.c.id.between(after + 1, last)).limit(at_most)
        with self._database.reading() as connection:
            return (
                connection.scalar(sa.select(sa.func.count()).select_from(arrived.subquery())) or 0
            )

    def newest_timestamp(self) -> int:
        newest = sa.select(sa.func.max(events.c.timestamp)).where(IS_ENGAGEMENT)
        with self._database.reading() as connection:
            return connection.scalar(newest) or 0

    def present_ms(self) -> int:
        """Returns the time from which durations count back, so that an old log can be replayed."""
        return min(self.newest_timestamp(), wall_clock_ms())

    def recent_users(self, count: int, pages: int = 10**9) -> list[str]:
        """By their last positive event, the latest first."""
        moment = (events.c.timestamp, events.c.id)
        query = sa.select(events.c.user_id, *moment).where(IS_ENGAGEMENT)
        page = query = query.order_by(*map(sa.desc, moment)).limit(WINDOW_EVENTS)
        found: dict[str, None] = {}
        with self._database.reading() as connection:
            for _ in range(pages):
                rows = connection.execute(page).all()
                found |= dict.fromkeys(row.user_id for row in rows)
                if not rows or len(found) >= count:
                    break
                page = query.where(sa.tuple_(*moment) < sa.tuple_(*rows[-1][1:]))
        return list(found)[:count]

    def latest_interactions(
        self, count: int, until_ms: int = ANY_TIME, without_users: Collection[str] = ()
    ) -> Interactions:
        """Returns the newest by time, the oldest first."""
        newest_first = map(sa.desc, (events.c.timestamp, events.c.id))
        latest = _INTERACTIONS.where(events.c.timestamp <= until_ms).order_by(*newest_first)
        if without_users:
            scanned = latest.limit(_MOST_SCANNED).subquery()
            latest = sa.select(scanned).where(scanned.c.user_id.not_in(without_users))
            latest = latest.order_by(scanned.c.timestamp.desc(), scanned.c.id.desc())
        return self._interactions(latest.limit(count))

    def interactions_between(self, after: int, last: int) -> Interactions:
        """Takes arrival numbers, and returns the oldest first."""
        return self._interactions(_INTERACTIONS.where(events.c.id.between(after + 1, last)))

    def _interactions(self, query: sa.Select[str, str, int, int]) -> Interactions:
        user_ids, item_ids, timestamps, arrivals = self.columns(query)
        times = np.array(timestamps, np.int64)
        order = np.lexsort((arrivals, times))
        places = order.tolist()
        return Interactions(
            list(map(user_ids.__getitem__, places)),
            list(map(item_ids.__getitem__, places)),
            np.minimum(times[order], wall_clock_ms()),
        )

    def columns(self, query: sa.Select[*tuple[Any, ...]]) -> list[list[Any]]:
        """A query's result as one list for each column."""
        gathered = sa.select(self._database.dialect.gather(*query.subquery().c))
        with self._database.reading(large=True) as connection:
            return [
                each or []
                for each in msgspec.json.decode(connection.execute(gathered).scalar_one())
            ]
