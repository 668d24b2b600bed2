"""Forgets users. A hash of each id stays, with a time, so that a replay cannot bring them back."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from stream_app.store.database import Database
from stream_app.store.dialects import as_json, fields_of, rows_parameter
from stream_app.store.tables import counters, events, forgotten, users


class Marker(NamedTuple):
    """What is kept of a forgotten user."""

    until_ms: int = 0  # events up to this time are not stored again
    sequence: int = 0  # a user who returns goes on from these
    revision: int = 0
    position: str | None = None  # of the erased profile
    dated_ahead: frozenset[str] = frozenset()  # digests of erased events with a later date

    def covers(self, user_id: str, identity: str, counted_ms: int) -> bool:
        """Returns whether an event is from before the erasure."""
        return counted_ms <= self.until_ms or _event_digest(user_id, identity) in self.dated_ahead


def digest(user_id: str) -> str:
    return hashlib.blake2b(user_id.encode(), digest_size=16, person=b"streamrec").hexdigest()


def _event_digest(user_id: str, identity: str) -> str:
    return digest(f"{user_id}\0{identity}")[:16]


class Erasures:
    def __init__(self, database: Database) -> None:
        self._database, self._dialect = database, database.dialect
        marker = (forgotten.c[name] for name in ("digest", *Marker._fields))
        self._select = sa.select(*marker).where(self._dialect.among_rows(forgotten.c.digest))

    def markers(self, connection: sa.Connection, user_ids: Collection[str]) -> dict[str, Marker]:
        if not (by_digest := {digest(user_id): user_id for user_id in user_ids}):
            return {}
        rows = connection.execute(self._select, rows_parameter(list(by_digest)))
        return {
            by_digest[row.digest]: Marker(
                row.until_ms,
                row.sequence,
                row.revision,
                row.position,
                frozenset(msgspec.json.decode(row.dated_ahead or "[]")),
            )
            for row in rows
        }

    def of(self, user_ids: Collection[str]) -> dict[str, Marker]:
        with self._database.reading() as connection:
            return self.markers(connection, user_ids)

    def forget(self, user_ids: Sequence[str], tombstones_due: bool) -> tuple[int, int]:
        """Returns the erasure's number, and how many events it deleted."""
        user_ids = sorted(set(user_ids))
        among, ids = self._dialect.among_rows, rows_parameter(user_ids)
        with self._database.writing() as connection:
            raise_number = counters.update().values(erasures=counters.c.erasures + 1)
            number = connection.execute(raise_number.returning(counters.c.erasures)).scalar_one()
            locked = self._locked(connection, user_ids)
            now_ms = connection.execute(sa.select(self._dialect.now_ms)).scalar_one()
            earlier = self.markers(connection, user_ids)
            ahead = self._dated_after(connection, user_ids, now_ms)
            deleted = connection.execute(events.delete().where(among(events.c.user_id)), ids)
            connection.execute(users.delete().where(among(users.c.user_id)), ids)
            rows = []
            for user_id, sequence, revision, position in locked:
                before = earlier.get(user_id, Marker())
                rows.append(
                    {
                        "digest": digest(user_id),
                        "erasure": number,
                        "at_ms": now_ms,
                        "until_ms": max(now_ms, before.until_ms),
                        "sequence": max(sequence, before.sequence),
                        "revision": max(revision + 1, before.revision),
                        "position": position or before.position,
                        "dated_ahead": as_json(ahead[user_id] | before.dated_ahead),
                        "pending": user_id if tombstones_due else None,
                        "published_to": None,
                    }
                )
            self._keep_markers(connection, rows)
            return number, deleted.rowcount

    def since(self, number: int) -> set[str]:
        """The digests of later erasures."""
        query = sa.select(forgotten.c.digest).where(forgotten.c.erasure > number)
        with self._database.reading() as connection:
            return set(connection.scalars(query))

    def _locked(
        self, connection: sa.Connection, user_ids: Sequence[str]
    ) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        """An unknown user gets a row too, so that a writer who is about to make one waits."""
        fields = fields_of(users, "user_id", "sequence", "revision")
        insert = self._dialect.insert(users).from_select(
            list(fields), self._dialect.select_rows(fields)
        )
        lock = insert.on_conflict_do_update(
            index_elements=["user_id"], set_={"revision": users.c.revision}
        )
        rows = [{"user_id": user_id, "sequence": 0, "revision": 0} for user_id in user_ids]
        returning = lock.returning(*(users.c[name] for name in (*fields, "position")))
        return connection.execute(returning, rows_parameter(rows)).all()

    def _dated_after(
        self, connection: sa.Connection, user_ids: Sequence[str], now_ms: int
    ) -> dict[str, set[str]]:
        """Returns the digests of the events that a replay would pass off as new."""
        query = sa.select(events.c.user_id, events.c.identity).where(
            self._dialect.among_rows(events.c.user_id),
            sa.func.coalesce(events.c.dated_ms, events.c.timestamp) > now_ms,
        )
        digests = defaultdict(set)
        for user_id, identity in connection.execute(query, rows_parameter(user_ids)):
            digests[user_id].add(_event_digest(user_id, identity))
        return digests

    def _keep_markers(self, connection: sa.Connection, rows: list[dict[str, object]]) -> None:
        fields = fields_of(forgotten, *rows[0])
        insert = self._dialect.insert(forgotten).from_select(
            list(fields), self._dialect.select_rows(fields)
        )
        changed = {name: insert.excluded[name] for name in fields if name != "digest"}
        upsert = insert.on_conflict_do_update(index_elements=["digest"], set_=changed)
        connection.execute(upsert, rows_parameter(rows))
