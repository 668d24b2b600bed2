"""Forgets users. A hash of each id stays, with a time, so that a replay cannot bring them back."""

import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from schemas.fields import wall_clock_ms
from stream_app.store.database import Database
from stream_app.store.dialects import fields_of, rows_parameter
from stream_app.store.tables import counters, events, forgotten, users

_COMMAND_GRACE_MS = 10_000  # in which `user forget` publishes its own tombstones
_PENDING_AT_ONCE = 5000


class Marker(NamedTuple):
    until_ms: int  # events up to this time are not stored again
    sequence: int  # a user who returns goes on from these
    revision: int


def digest(user_id: str) -> str:
    return hashlib.blake2b(user_id.encode(), digest_size=16, person=b"streamrec").hexdigest()


class Erasures:
    def __init__(self, database: Database) -> None:
        self._database, self._dialect = database, database.dialect
        marker = (forgotten.c[name] for name in ("digest", *Marker._fields))
        self._select = sa.select(*marker).where(self._dialect.among_rows(forgotten.c.digest))

    def markers(self, connection: sa.Connection, user_ids: Collection[str]) -> dict[str, Marker]:
        if not (by_digest := {digest(user_id): user_id for user_id in user_ids}):
            return {}
        rows = connection.execute(self._select, rows_parameter(list(by_digest)))
        return {by_digest[found]: Marker(*marker) for found, *marker in rows}

    def of(self, user_ids: Collection[str]) -> dict[str, Marker]:
        with self._database.reading() as connection:
            return self.markers(connection, user_ids)

    def forget(self, user_ids: Sequence[str], tombstones_due: bool) -> tuple[int, int]:
        """Returns the erasure's number, and how many events it deleted."""
        dialect, ids = self._dialect, rows_parameter(user_ids := sorted(set(user_ids)))
        with self._database.writing() as connection:
            raise_number = counters.update().values(erasures=counters.c.erasures + 1)
            number = connection.execute(raise_number.returning(counters.c.erasures)).scalar_one()
            counted = self._locked(connection, user_ids)
            own_events = dialect.among_rows(events.c.user_id)
            earlier = self.markers(connection, user_ids)
            newest = sa.select(events.c.user_id, sa.func.max(events.c.timestamp)).where(own_events)
            ahead = dict(connection.execute(newest.group_by(events.c.user_id), ids).all())
            deleted = connection.execute(events.delete().where(own_events), ids).rowcount
            connection.execute(users.delete().where(dialect.among_rows(users.c.user_id)), ids)
            now_ms, rows = wall_clock_ms(), []
            for user_id, sequence, revision in counted:
                marker = Marker(max(now_ms, ahead.get(user_id, 0)), sequence, revision + 1)
                marker = Marker(*map(max, marker, earlier.get(user_id, marker)))
                pending = user_id if tombstones_due else None
                rows.append(
                    {
                        "digest": digest(user_id),
                        "erasure": number,
                        "pending": pending,
                        "at_ms": now_ms,
                    }
                    | marker._asdict()
                )
            fields = fields_of(forgotten, *rows[0])
            insert = dialect.insert(forgotten).from_select(
                list(fields), dialect.select_rows(fields)
            )
            changed = {name: insert.excluded[name] for name in fields if name != "digest"}
            upsert = insert.on_conflict_do_update(index_elements=["digest"], set_=changed)
            connection.execute(upsert, rows_parameter(rows))
        return number, deleted

    def since(self, number: int) -> set[str]:
        """The digests of later erasures."""
        query = sa.select(forgotten.c.digest).where(forgotten.c.erasure > number)
        with self._database.reading() as connection:
            return set(connection.scalars(query))

    def pending(self) -> list[str]:
        """Users whose tombstones the command could not publish."""
        overdue = forgotten.c.at_ms < wall_clock_ms() - _COMMAND_GRACE_MS
        query = sa.select(forgotten.c.pending).where(forgotten.c.pending.is_not(None), overdue)
        with self._database.reading() as connection:
            return list(connection.scalars(query.limit(_PENDING_AT_ONCE)))

    def published(self, user_ids: Collection[str]) -> None:
        own = self._dialect.among_rows(forgotten.c.digest)
        with self._database.writing() as connection:
            update = forgotten.update().where(own).values(pending=None)
            connection.execute(update, rows_parameter(list(map(digest, user_ids))))
        self._database.scrub()

    def _locked(
        self, connection: sa.Connection, user_ids: Sequence[str]
    ) -> list[tuple[str, int, int]]:
        """An unknown user gets a row too, so that a writer who is about to make one waits."""
        fields = fields_of(users, "user_id", "sequence", "revision")
        insert = self._dialect.insert(users).from_select(
            list(fields), self._dialect.select_rows(fields)
        )
        lock = insert.on_conflict_do_update(
            index_elements=["user_id"], set_={"revision": users.c.revision}
        )
        rows = [{"user_id": user_id, "sequence": 0, "revision": 0} for user_id in user_ids]
        returning = lock.returning(users.c.user_id, users.c.sequence, users.c.revision)
        return [(a, b, c) for a, b, c in connection.execute(returning, rows_parameter(rows))]
