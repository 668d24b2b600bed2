"""The stored events, by user or in bulk."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from schemas import limits
from schemas.event import Event
from schemas.event_types import EventTypes
from schemas.fields import wall_clock_ms
from stream_app.store.database import Database
from stream_app.store.dialects import rows_parameter
from stream_app.store.histories import HistoryReader
from stream_app.store.newest import NewestEvents
from stream_app.store.tables import STORED_EVENTS, users
from stream_app.store.user_events import UserEvents
from stream_app.store.writer import EventWriter, revision_shown

_IS_A_USER = users.c.link.is_(None) | (STORED_EVENTS > 0)  # and not just another's id


class EventStore(NewestEvents):
    def __init__(self, database: Database, writer: EventWriter, types: EventTypes) -> None:
        super().__init__(database)
        self.types, self.append, self.by_user = types, writer.append, UserEvents(database)
        self.histories = HistoryReader(self.by_user, types).histories
        wanted = database.dialect.among_rows(users.c.user_id)
        self._select_revisions = sa.select(*users.c["user_id", "revision", "link"]).where(wanted)
        self._select_sizes = sa.select(users.c.user_id, STORED_EVENTS).where(wanted)

    def revisions(self, user_ids: Collection[str]) -> dict[str, int]:
        """0 for a user of whom nothing is stored, and `JOINED` for an id of another user."""
        revisions = dict.fromkeys(user_ids, 0)
        if user_ids:
            with self._database.reading() as connection:
                found = connection.execute(self._select_revisions, rows_parameter(list(user_ids)))
                for user_id, revision, link in found.all():
                    revisions[user_id] = revision_shown(revision, link)
        return revisions

    def heavy_users(self, revisions: Mapping[str, int]) -> set[str]:
        """Returns those who have more events stored now than a list reflects."""
        limit = limits.MAX_HISTORY_EVENTS
        if not (possible := [each for each, revision in revisions.items() if revision > limit]):
            return set()
        with self._database.reading() as connection:
            sizes = connection.execute(self._select_sizes, rows_parameter(possible))
            return {user_id for user_id, size in sizes if size > limit}

    def events_of(self, user_id: str, latest: int | None = None) -> list[Event]:
        since_ms = self.by_user.start_of_latest(user_id, latest) if latest else 0
        stored = self.by_user.whole([user_id], since_ms).get(user_id, [])
        return [each.as_counted() for each in stored[-(latest or 0) :]]

    def user_ids(self, after: str, limit: int) -> list[str]:
        query = sa.select(users.c.user_id).where(users.c.user_id > after, _IS_A_USER)
        with self._database.reading() as connection:
            return list(connection.scalars(query.order_by(users.c.user_id).limit(limit)))

    def user_count(self) -> int:
        with self._database.reading() as connection:
            return connection.scalar(sa.select(sa.func.count()).where(_IS_A_USER)) or 0

    def event_count(self) -> int:
        with self._database.reading() as connection:
            return int(connection.scalar(sa.select(sa.func.sum(STORED_EVENTS))) or 0)

    def present_ms(self) -> int:
        """Returns the time from which durations count back, so that an old log can be replayed."""
        return min(self.newest_timestamp(), wall_clock_ms())
