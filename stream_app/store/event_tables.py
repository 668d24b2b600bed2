"""Puts events into rows or blocks, each only once. The caller holds the locks of their users.

A new event is a loose row, which is cheap to write and which trending finds by an index. Blocks
take a tenth of the space, and load far quicker.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import starmap

import sqlalchemy as sa

from stream_app.store.blocks import Blocks
from stream_app.store.database import Database
from stream_app.store.dialects import fields_of, rows_parameter
from stream_app.store.stored_event import Key, StoredEvent
from stream_app.store.tables import event_blocks, events
from stream_app.store.user_rows import Changes, UserState

MOST_LOOSE = 500  # of one user's events, which bounds the cost of loading them
ROW_COLUMNS = events.c[StoredEvent.__struct_fields__]


class EventTables:
    def __init__(self, database: Database) -> None:
        dialect, self.blocks = database.dialect, Blocks(database)
        self._of_users = dialect.among_rows(events.c.user_id)
        fields = fields_of(events, *StoredEvent.__struct_fields__)
        self._insert = (
            dialect.insert(events)
            .from_select(list(fields), dialect.select_rows(fields))
            .on_conflict_do_nothing(index_elements=[events.c.user_id, events.c.identity])
            .returning(events.c.user_id, events.c.identity)
            .execution_options(preserve_rowcount=True)
        )

    def put(
        self,
        connection: sa.Connection,
        new: Sequence[StoredEvent],
        states: Mapping[str, UserState],
        changes: Changes,
        most_loose: int,
    ) -> set[Key]:
        """Stores distinct events, which `states` already count as loose. Returns the repeats."""
        if repeats := self.blocks.repeats(connection, new, states):
            new = [event for event in new if event.key not in repeats]
        if crowded := {each for each, state in states.items() if state.loose >= most_loose}:
            to_pack = [event for event in new if event.user_id in crowded]
            new = [event for event in new if event.user_id not in crowded]
            repeats |= self._pack_with_rows(connection, to_pack, changes)
        repeats |= self._insert_rows(connection, new)
        for user_id, _ in repeats:
            changes[user_id].loose -= 1
        return repeats

    def take_rows(
        self,
        connection: sa.Connection,
        user_ids: Collection[str],
        changes: Changes,
        *only: sa.ColumnElement[bool],
    ) -> list[StoredEvent]:
        """Deletes loose events, and returns them."""
        if not user_ids:
            return []
        delete = events.delete().where(self._of_users, *only).returning(*ROW_COLUMNS)
        rows = connection.execute(delete, rows_parameter(list(user_ids))).all()
        taken = list(starmap(StoredEvent, rows))
        for event in taken:
            changes[event.user_id].loose -= 1
        return taken

    def take_all(
        self, connection: sa.Connection, user_ids: Collection[str], changes: Changes
    ) -> list[StoredEvent]:
        packed = self.blocks.take(connection, self.blocks.keys(connection, user_ids), changes)
        return packed + self.take_rows(connection, user_ids, changes)

    def delete_all(self, connection: sa.Connection, user_ids: Sequence[str]) -> int:
        """Returns the number of events."""
        rows = connection.execute(events.delete().where(self._of_users), rows_parameter(user_ids))
        return rows.rowcount + self.blocks.delete_all(connection, user_ids)

    def dated_after(
        self, connection: sa.Connection, user_ids: Sequence[str], time_ms: int
    ) -> list[StoredEvent]:
        is_later = sa.func.coalesce(events.c.dated_ms, events.c.timestamp) > time_ms
        query = sa.select(*ROW_COLUMNS).where(self._of_users, is_later)
        loose = list(starmap(StoredEvent, connection.execute(query, rows_parameter(user_ids))))
        keys = self.blocks.keys(connection, user_ids, event_blocks.c.dated_ms > time_ms)
        return loose + [e for e in self.blocks.read(connection, keys) if e.own_ms > time_ms]

    def _pack_with_rows(
        self, connection: sa.Connection, new: Sequence[StoredEvent], changes: Changes
    ) -> set[Key]:
        """Packs events along with their users' loose ones, and returns those that repeat one."""
        loose = self.take_rows(connection, {event.user_id for event in new}, changes)
        known = {event.key for event in loose}
        fresh = [event for event in new if event.key not in known]
        for event in fresh:
            changes[event.user_id].loose -= 1
        self.blocks.add(connection, loose + fresh, changes)
        return known.intersection(event.key for event in new)

    def _insert_rows(self, connection: sa.Connection, new: Sequence[StoredEvent]) -> set[Key]:
        if not new:
            return set()
        with connection.execute(self._insert, rows_parameter(new)) as inserted:
            # PostgreSQL knows the count at once, which spares us reading the rows.
            if inserted.rowcount == len(new):
                return set()
            return {event.key for event in new}.difference(map(tuple, inserted.all()))
