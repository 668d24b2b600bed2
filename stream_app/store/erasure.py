"""Forgets users. A hash of each id stays, with a time, so that a replay cannot bring them back."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from schemas.event import Event
from stream_app.store.database import Database
from stream_app.store.dialects import as_json, fields_of, rows_parameter
from stream_app.store.event_tables import EventTables
from stream_app.store.identities import Identities, LinksMovedError
from stream_app.store.links import Links
from stream_app.store.tables import counters, forgotten, users
from stream_app.store.user_rows import UserRows


class Marker(NamedTuple):
    """What is kept of a forgotten user."""

    until_ms: int = 0  # events up to this time are not stored again
    sequence: int = 0  # a user who returns goes on from these
    revision: int = 0
    position: str | None = None  # of the erased profile
    dated_ahead: frozenset[str] = frozenset()  # digests of erased events with a later date
    identified_ms: int = 0  # the latest date of an erased identify, if that was later

    def covers(self, user_id: str, identity: str, counted_ms: int) -> bool:
        """Returns whether an event is from before the erasure."""
        return counted_ms <= self.until_ms or _event_digest(user_id, identity) in self.dated_ahead

    def covers_identify(self, event: Event, now_ms: int) -> bool:
        return event.counted_time(now_ms) <= self.until_ms or event.timestamp <= self.identified_ms


class Erased(NamedTuple):
    number: int
    events: int
    ids: list[str]  # the given ones, and all that were joined with them


def digest(user_id: str) -> str:
    return hashlib.blake2b(user_id.encode(), digest_size=16, person=b"streamrec").hexdigest()


def _event_digest(user_id: str, identity: str) -> str:
    return digest(f"{user_id}\0{identity}")[:16]


def _ids_to_erase(links: Links, given: Sequence[str]) -> set[str]:
    people = set(map(links.user_of, given))
    return people.union(given, *map(links.aliases_of, people))


class Erasures:
    def __init__(
        self, database: Database, user_rows: UserRows, tables: EventTables, identities: Identities
    ) -> None:
        self._database, self._dialect = database, database.dialect
        self._user_rows, self._tables, self._identities = user_rows, tables, identities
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
                row.identified_ms,
            )
            for row in rows
        }

    def of(self, user_ids: Collection[str]) -> dict[str, Marker]:
        with self._database.reading() as connection:
            return self.markers(connection, user_ids)

    def forget(self, user_ids: Sequence[str], tombstones_due: bool) -> Erased:
        """Erases users under all their ids. Of an id that users share, only its own events go."""

        def erase(connection: sa.Connection) -> Erased:
            raise_number = counters.update().values(erasures=counters.c.erasures + 1)
            number = connection.execute(raise_number.returning(counters.c.erasures)).scalar_one()
            links, ids = self._locked(connection, user_ids)
            rows = self._new_markers(connection, ids, links)
            for row, user_id in zip(rows, ids, strict=True):
                row |= {"erasure": number, "pending": user_id if tombstones_due else None}
            self._keep_markers(connection, rows)
            deleted = self._tables.delete_all(connection, ids)
            self._user_rows.delete(connection, ids)
            return Erased(number, deleted, ids)

        return self._database.write_with_retries(erase, LinksMovedError)

    def since(self, number: int) -> set[str]:
        """The digests of later erasures."""
        query = sa.select(forgotten.c.digest).where(forgotten.c.erasure > number)
        with self._database.reading() as connection:
            return set(connection.scalars(query))

    def _locked(self, connection: sa.Connection, given: Sequence[str]) -> tuple[Links, list[str]]:
        """Returns the links and the ids to erase, once those hold all the events that must go."""
        planned = self._identities.read(connection, given)
        linked_to = {link.to for link in planned.links.values()}
        self._identities.read(connection, linked_to, into=planned)
        needed = _ids_to_erase(planned, given) | linked_to
        self._user_rows.lock(connection, needed)
        links = self._identities.read(connection, needed)
        ids = _ids_to_erase(links, given)
        if ids | {link.to for link in links.links.values()} != needed:
            raise LinksMovedError

        # Whoever asks under a shared id may not be its first user, who therefore stays.
        parted = links.copy()
        for alias in ids & links.links.keys():
            if links.links[alias].to not in ids:
                parted.unlink(alias)
        self._identities.relink(connection, links, parted, Counter())
        return links, sorted(ids)

    def _new_markers(
        self, connection: sa.Connection, ids: Sequence[str], links: Links
    ) -> list[dict[str, object]]:
        now_ms = connection.execute(sa.select(self._dialect.now_ms)).scalar_one()
        earlier = self.markers(connection, ids)
        # A replay would pass these events off as new, under any of their user's ids.
        ahead: dict[str, set[str]] = {user_id: set() for user_id in ids}
        for event in self._tables.dated_after(connection, ids, now_ms):
            for any_id in links.aliases_of(event.user_id) | {event.user_id}:
                ahead[any_id].add(_event_digest(any_id, event.identity))
        query = sa.select(*users.c["user_id", "sequence", "revision", "position"])
        query = query.where(self._dialect.among_rows(users.c.user_id))
        stored = {row.user_id: row for row in connection.execute(query, rows_parameter(ids))}
        rows: list[dict[str, object]] = []
        for user_id in ids:
            before, own, link = (
                earlier.get(user_id, Marker()),
                stored[user_id],
                links.links.get(user_id),
            )
            rows.append(
                {
                    "digest": digest(user_id),
                    "at_ms": now_ms,
                    "until_ms": max(now_ms, before.until_ms),
                    "sequence": max(own.sequence, before.sequence),
                    "revision": max(own.revision + 1, before.revision),
                    "position": own.position or before.position,
                    "dated_ahead": as_json(ahead[user_id] | before.dated_ahead),
                    "identified_ms": max(link.latest_ms if link else 0, before.identified_ms),
                    "published_to": None,
                }
            )
        return rows

    def _keep_markers(self, connection: sa.Connection, rows: list[dict[str, object]]) -> None:
        fields = fields_of(forgotten, *rows[0])
        insert = self._dialect.insert(forgotten).from_select(
            list(fields), self._dialect.select_rows(fields)
        )
        changed = {name: insert.excluded[name] for name in fields if name != "digest"}
        upsert = insert.on_conflict_do_update(index_elements=["digest"], set_=changed)
        connection.execute(upsert, rows_parameter(rows))
