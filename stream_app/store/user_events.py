"""Reads users' events. One statement reads all of a user, so that it is of one moment.

Across statements, packing could move an event from what is still to be read to what already was.
"""

from collections.abc import Sequence
from itertools import starmap
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from engine.features import DISLIKE
from stream_app.store.block_format import unpack
from stream_app.store.blocks import BY_TIME
from stream_app.store.database import Database
from stream_app.store.dialects import rows_parameter
from stream_app.store.event_columns import LOOSE_COLUMNS
from stream_app.store.event_tables import ROW_COLUMNS
from stream_app.store.stored_event import StoredEvent
from stream_app.store.tables import STORED_EVENTS, event_blocks, events, users

ANY_NUMBER = 2**62


class UserRow(NamedTuple):
    user_id: str
    sequence: int
    revision: int
    attributes: str | None
    link: str | None
    stored: int
    bodies: bytes | None
    loose: str | None


class UserEvents:
    def __init__(self, database: Database) -> None:
        self._database, self._dialect = database, database.dialect
        own, wanted = users.c, database.dialect.among_rows(users.c.user_id)
        self._select_rows = sa.select(
            *own["user_id", "sequence", "revision", "attributes", "link"],
            STORED_EVENTS,
            sa.case((sa.bindparam("most") >= STORED_EVENTS, self._joined(event_blocks.c.body))),
            self._gathered(LOOSE_COLUMNS),
        ).where(wanted)
        self._select_whole = sa.select(
            own.user_id,
            self._joined(event_blocks.c.body),
            self._joined(event_blocks.c.rest),
            self._gathered(list(ROW_COLUMNS)[1:]),
        ).where(wanted)

    def rows(
        self, user_ids: Sequence[str], since_ms: int = 0, most: int = ANY_NUMBER
    ) -> list[UserRow]:
        """Returns the events from a time on, all dislikes, and perhaps a few others.

        The blocks of a user with over `most` events are left out.
        """
        parameters = {**rows_parameter(user_ids), "since_ms": since_ms, "most": most}
        with self._database.reading(large=True) as connection:
            return list(starmap(UserRow, connection.execute(self._select_rows, parameters).all()))

    def whole(self, user_ids: Sequence[str], since_ms: int = 0) -> dict[str, list[StoredEvent]]:
        """Is `rows` with every field of each event. They are by time, with ties by arrival."""
        parameters = {**rows_parameter(user_ids), "since_ms": since_ms}
        with self._database.reading(large=True) as connection:
            rows: Sequence[Any] = connection.execute(self._select_whole, parameters).all()
        found = {}
        for user_id, bodies, rests, loose in rows:
            own = unpack(user_id, bodies or b"", rests or b"")
            columns = (column or () for column in msgspec.json.decode(loose or "[]"))
            own += [StoredEvent(user_id, *fields) for fields in zip(*columns, strict=True)]
            found[user_id] = sorted(own, key=BY_TIME)
        return found

    def start_of_latest(self, user_id: str, count: int) -> int:
        """Returns a time from which on a user has at least so many events, or else 0."""
        query = sa.select(event_blocks.c.first_ms, event_blocks.c.size).where(
            event_blocks.c.user_id == user_id
        )
        with self._database.reading() as connection:
            for first_ms, size in sorted(connection.execute(query).all(), reverse=True):
                if (count := count - size) <= 0:
                    return int(first_ms)
        return 0

    def _joined(self, column: sa.ColumnElement[bytes]) -> sa.ColumnElement[bytes | None]:
        own = event_blocks.c
        is_wanted = (own.last_ms >= sa.bindparam("since_ms")) | (own.type == DISLIKE)
        query = sa.select(self._dialect.join_bytes(column))
        joined = query.where(own.user_id == users.c.user_id, is_wanted).scalar_subquery()
        return sa.case((users.c.packed > 0, joined))

    def _gathered(self, columns: Sequence[sa.ColumnElement[Any]]) -> sa.ColumnElement[str | None]:
        query = sa.select(self._dialect.gather(*columns)).where(events.c.user_id == users.c.user_id)
        return sa.case((users.c.loose > 0, query.scalar_subquery()))
