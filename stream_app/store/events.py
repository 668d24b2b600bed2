"""Writes events exactly once, and reads them back by user or in bulk."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from engine.features import NOT_WATCHED
from engine.serving.history import History
from engine.serving.trending import WINDOW_EVENTS, Trending
from schemas.event import Event, EventType
from stream_app.store.database import Database
from stream_app.store.dialects import fields_of, rows_parameter
from stream_app.store.tables import IS_ENGAGEMENT, events, users

_GIVEN_ID = "#"  # marks an identity that is the event's own id


class _Row(msgspec.Struct, gc=False):
    user_id: str
    identity: str
    item_id: str
    type: int
    timestamp: int
    watch_ms: int | None
    duration_ms: int | None


class Appended(NamedTuple):
    stored: list[Event]  # without the repeats
    revisions: dict[str, int]  # of every user in the batch, after it


def _identity(event: Event) -> str:
    if event.event_id is None:
        return event.natural_key
    return _GIVEN_ID + event.event_id


class EventStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        dialect = database.dialect

        counters = fields_of(users, "user_id", "sequence", "revision")
        raise_users = dialect.insert(users).from_select(
            list(counters), dialect.select_rows(counters)
        )
        self._raise_users = raise_users.on_conflict_do_update(
            index_elements=[users.c.user_id],
            set_={
                name: users.c[name] + raise_users.excluded[name]
                for name in ("sequence", "revision")
            },
        ).returning(users.c.user_id, users.c.revision)

        fields = fields_of(events, *_Row.__struct_fields__)
        self._insert_events = (
            dialect.insert(events)
            .from_select(list(fields), dialect.select_rows(fields))
            .on_conflict_do_nothing(index_elements=[events.c.user_id, events.c.identity])
            .returning(events.c.user_id, events.c.identity)
        )

        wanted = dialect.among_rows(users.c.user_id)
        self._select_revisions = sa.select(users.c.user_id, users.c.revision).where(wanted)
        watch_ms = sa.func.coalesce(events.c.watch_ms, NOT_WATCHED)
        columns = (events.c.item_id, events.c.id, events.c.type, events.c.timestamp, watch_ms)
        gathered = (
            sa.select(
                events.c.user_id,
                *(dialect.gather(each).label(f"column{n}") for n, each in enumerate(columns)),
            )
            .where(dialect.among_rows(events.c.user_id))
            .group_by(events.c.user_id)
            .subquery()
        )
        # One statement, so that the revision and the events are of one moment.
        self._select_histories = (
            sa.select(users, *list(gathered.c)[1:])
            .outerjoin(gathered, gathered.c.user_id == users.c.user_id)
            .where(wanted)
        )

    def append(self, batch: Iterable[Event]) -> Appended:
        """Stores the events that are new, and raises their users' counters, in one transaction."""
        distinct: dict[tuple[str, str], Event] = {}
        for event in batch:
            distinct.setdefault((event.user_id, _identity(event)), event)
        if not distinct:
            return Appended([], {})
        rows = [
            _Row(*key, each.item_id, each.type, each.timestamp, each.watch_ms, each.duration_ms)
            for key, each in distinct.items()
        ]
        with self._database.writing() as connection:
            # Raising the users first locks them, in one order, so writers never deadlock.
            revisions = self._raise(connection, Counter(row.user_id for row in rows))
            inserted = connection.execute(self._insert_events, rows_parameter(rows)).all()
            if len(inserted) < len(distinct):
                repeats = distinct.keys() - map(tuple, inserted)
                taken_back = Counter(user_id for user_id, _ in repeats)
                revisions |= self._raise(connection, taken_back, sign=-1)
                for key in repeats:
                    del distinct[key]
        return Appended(list(distinct.values()), revisions)

    def revisions(self, user_ids: Collection[str]) -> dict[str, int]:
        """0 for a user of whom nothing is stored."""
        revisions = dict.fromkeys(user_ids, 0)
        if user_ids:
            with self._database.reading() as connection:
                found = connection.execute(self._select_revisions, rows_parameter(list(user_ids)))
                revisions.update(found.all())
        return revisions

    def histories(self, user_ids: Sequence[str]) -> list[History]:
        if not user_ids:
            return []
        with self._database.reading() as connection:
            rows = connection.execute(self._select_histories, rows_parameter(user_ids)).all()
        found = {row.user_id: _history(*row) for row in rows}
        return [found[user_id] if user_id in found else History(user_id) for user_id in user_ids]

    def events_of(self, user_id: str) -> list[Event]:
        query = sa.select(events).where(events.c.user_id == user_id)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(events.c.timestamp, events.c.id)).all()
        return [
            Event(
                user_id,
                row.item_id,
                EventType(row.type),
                row.timestamp,
                row.identity[1:] if row.identity.startswith(_GIVEN_ID) else None,
                row.watch_ms,
                row.duration_ms,
            )
            for row in rows
        ]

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

    def recent_users(self, count: int) -> list[str]:
        """By their last click, play or favourite, the latest first."""
        moment = (events.c.timestamp, events.c.id)
        query = sa.select(events.c.user_id, *moment).where(IS_ENGAGEMENT)
        page = query = query.order_by(*map(sa.desc, moment)).limit(WINDOW_EVENTS)
        found: dict[str, None] = {}
        with self._database.reading() as connection:
            while len(found) < count and (rows := connection.execute(page).all()):
                found |= dict.fromkeys(row.user_id for row in rows)
                page = query.where(sa.tuple_(*moment) < sa.tuple_(*rows[-1][1:]))
        return list(found)[:count]

    def trending(self, now_ms: int) -> Trending:
        user_ids, item_ids, timestamps = self.columns(
            sa.select(events.c.user_id, events.c.item_id, events.c.timestamp)
            .where(IS_ENGAGEMENT)
            .order_by(events.c.timestamp.desc(), events.c.id.desc())
            .limit(WINDOW_EVENTS)
        )
        return Trending(user_ids, item_ids, np.minimum(np.array(timestamps, np.int64), now_ms))

    def columns(self, query: sa.Select[*tuple[Any, ...]]) -> list[list[Any]]:
        """A query's result as one list for each column."""
        gathered = sa.select(*map(self._database.dialect.gather, query.subquery().c))
        with self._database.reading() as connection:
            return [
                msgspec.json.decode(text or "[]") for text in connection.execute(gathered).one()
            ]

    def _raise(
        self, connection: sa.Connection, counts: Counter[str], sign: int = 1
    ) -> dict[str, int]:
        rows = [
            {"user_id": user_id, "sequence": sign * count, "revision": sign * count}
            for user_id, count in sorted(counts.items())
        ]
        return dict(connection.execute(self._raise_users, rows_parameter(rows)).all())


def _history(
    user_id: str, sequence: int, revision: int, attributes: str | None, *gathered: str | None
) -> History:
    item_ids, *numbers = (msgspec.json.decode(text or "[]") for text in gathered)
    arrivals, types, timestamps, watch_ms = np.array(numbers, np.int64)
    order = np.lexsort((arrivals, timestamps))
    return History(
        user_id,
        map(item_ids.__getitem__, order.tolist()),
        np.column_stack([types, timestamps, watch_ms])[order],
        msgspec.json.decode(attributes or "{}"),
        sequence,
        revision,
    )
