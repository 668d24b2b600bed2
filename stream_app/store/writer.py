"""Writes events exactly once, and never those of a user from before they were forgotten."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from schemas.event import Event
from stream_app.store.database import Database
from stream_app.store.dialects import fields_of, rows_parameter
from stream_app.store.erasure import Erasures
from stream_app.store.tables import GIVEN_ID, events, users


class _Row(msgspec.Struct, gc=False):
    user_id: str
    identity: str
    item_id: str
    type: int
    timestamp: int
    watch_ms: int | None
    duration_ms: int | None


class _Raise(msgspec.Struct, gc=False):
    user_id: str
    sequence: int
    revision: int
    forgotten_ms: int | None = None


class Appended(NamedTuple):
    stored: list[Event]  # without the repeats
    revisions: dict[str, int]  # of every user in the batch, after it
    forgotten_ms: dict[str, int]  # of its users who were once forgotten


class EventWriter:
    def __init__(self, database: Database, erasures: Erasures) -> None:
        self._database, self._erasures = database, erasures
        dialect = database.dialect
        counters = fields_of(users, *_Raise.__struct_fields__)
        insert = dialect.insert(users).from_select(list(counters), dialect.select_rows(counters))
        raised = {name: users.c[name] + insert.excluded[name] for name in ("sequence", "revision")}
        since = sa.func.coalesce(insert.excluded.forgotten_ms, users.c.forgotten_ms)
        self._raise_users = insert.on_conflict_do_update(
            index_elements=[users.c.user_id], set_=raised | {"forgotten_ms": since}
        ).returning(users.c.user_id, users.c.revision, users.c.forgotten_ms)
        fields = fields_of(events, *_Row.__struct_fields__)
        self._insert_events = (
            dialect.insert(events)
            .from_select(list(fields), dialect.select_rows(fields))
            .on_conflict_do_nothing(index_elements=[events.c.user_id, events.c.identity])
            .returning(events.c.user_id, events.c.identity)
            .execution_options(preserve_rowcount=True)
        )
        self._delete_users = users.delete().where(dialect.among_rows(users.c.user_id))

    def append(self, batch: Iterable[Event]) -> Appended:
        """Stores the events that are new, and raises their users' counters, in one transaction."""
        distinct: dict[tuple[str, str], Event] = {}
        for event in batch:
            identity = event.natural_key if event.event_id is None else GIVEN_ID + event.event_id
            distinct.setdefault((event.user_id, identity), event)
        if not distinct:
            return Appended([], {}, {})
        counts = Counter(user_id for user_id, _ in distinct)
        result = Appended([], {}, {})
        with self._database.writing() as connection:
            # Raising the users first locks them, in one order, so writers never deadlock.
            self._raise(connection, counts, result)
            created = [
                each for each, revision in result.revisions.items() if revision == counts[each]
            ]
            returning = self._resume(connection, created, result)
            rows = [
                _Row(user_id, identity, e.item_id, e.type, e.timestamp, e.watch_ms, e.duration_ms)
                for (user_id, identity), e in distinct.items()
                if e.timestamp > result.forgotten_ms.get(user_id, -1)
            ]
            inserted = connection.execute(self._insert_events, rows_parameter(rows))
            # PostgreSQL knows the count at once, which spares us reading the rows.
            if inserted.rowcount != len(distinct) and (
                unstored := distinct.keys() - map(tuple, inserted.all())
            ):
                taken_back = Counter(user_id for user_id, _ in unstored)
                self._raise(
                    connection, {each: -count for each, count in taken_back.items()}, result
                )
                for key in unstored:
                    del distinct[key]
                if gone := [each for each in returning if taken_back[each] == counts[each]]:
                    connection.execute(self._delete_users, rows_parameter(gone))
                    result.revisions.update(dict.fromkeys(gone, 0))
            inserted.close()
        result.stored.extend(distinct.values())
        return result

    def _resume(self, connection: sa.Connection, created: list[str], result: Appended) -> list[str]:
        """Those of the new rows' users who were forgotten. Their counters go on, and never fall."""
        markers = self._erasures.markers(connection, created)
        rows = [
            _Raise(each, sequence, revision, until)
            for each, (until, sequence, revision) in markers.items()
        ]
        if rows:
            self._execute(connection, rows, result)
        return list(markers)

    def _raise(
        self, connection: sa.Connection, counts: Mapping[str, int], result: Appended
    ) -> None:
        self._execute(
            connection,
            [_Raise(each, counts[each], counts[each]) for each in sorted(counts)],
            result,
        )

    def _execute(self, connection: sa.Connection, rows: list[_Raise], result: Appended) -> None:
        for user_id, revision, forgotten_ms in connection.execute(
            self._raise_users, rows_parameter(rows)
        ).all():
            result.revisions[user_id] = revision
            if forgotten_ms is not None:
                result.forgotten_ms[user_id] = forgotten_ms
