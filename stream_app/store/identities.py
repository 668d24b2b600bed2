"""Stores the links between ids, and keeps each event in the history that they assign it to.

Both ends of a link are in the rows of `users`, so an id leads to its others by the primary key,
on whichever nodes they lie.
"""

from collections import Counter
from collections.abc import Collection, Iterable

import msgspec
import sqlalchemy as sa

from stream_app.store.database import Database
from stream_app.store.dialects import as_json, fields_of, rows_parameter
from stream_app.store.event_tables import MOST_LOOSE, EventTables
from stream_app.store.links import MAX_MOVED_EVENTS, Links, decode_link
from stream_app.store.stored_event import Key, StoredEvent
from stream_app.store.tables import STORED_EVENTS, users
from stream_app.store.user_rows import Changes, UserRows, UserState

_ALIASES = msgspec.json.Decoder(frozenset[str])


class LinksMovedError(Exception):
    """The links are not those that a transaction chose its locks by, so it must start again."""


class Identities:
    def __init__(self, database: Database, user_rows: UserRows, tables: EventTables) -> None:
        self._database, self._user_rows, self._tables = database, user_rows, tables
        dialect, own = database.dialect, users.c
        is_too_long = STORED_EVENTS > MAX_MOVED_EVENTS
        self._select = sa.select(own.user_id, own.link, own.aliases, is_too_long).where(
            dialect.among_rows(own.user_id),
            own.link.is_not(None) | own.aliases.is_not(None) | is_too_long,
        )
        rows = dialect.select_rows(fields_of(users, "user_id", "link", "aliases"))
        given = rows.add_columns(dialect.now_us.label("now_us")).subquery()
        self._update = (
            users.update()
            .where(own.user_id == given.c.user_id)
            .values(link=given.c.link, aliases=given.c.aliases, linked_us=given.c.now_us)
        )

    def of(self, any_ids: Collection[str]) -> Links:
        """Returns the links and aliases of just these ids."""
        if not any_ids:
            return Links()
        with self._database.reading() as connection:
            return self.read(connection, any_ids)

    def read(
        self, connection: sa.Connection, any_ids: Iterable[str], into: Links | None = None
    ) -> Links:
        found = into or Links()
        if wanted := list(any_ids):
            rows = connection.execute(self._select, rows_parameter(wanted))
            for any_id, link, aliases, is_too_long in rows:
                if is_too_long:
                    found.too_long.add(any_id)
                if link:
                    found.links[any_id] = decode_link(link)
                if aliases:
                    found.aliases[any_id] = _ALIASES.decode(aliases)
        return found

    def relink(
        self, connection: sa.Connection, before: Links, after: Links, assumed: Counter[str]
    ) -> dict[str, UserState]:
        """Stores changed links, whose ids are all locked. Returns the users whom that changed.

        `assumed` are the events that the users' counters include ahead of time.
        """
        if not (changed := sorted(before.differing(after))):
            return {}
        rows = [
            {
                "user_id": each,
                "link": as_json(after.links[each]) if each in after.links else None,
                "aliases": as_json(after.aliases[each]) if each in after.aliases else None,
            }
            for each in changed
        ]
        connection.execute(self._update, rows_parameter(rows))
        if not (rerouted := {e for e in changed if _route(before, e) != _route(after, e)}):
            return {}

        changes = Changes()
        states, gained = self._move(connection, rerouted, before, after, changes)
        sequences = {each: state.sequence - assumed[each] for each, state in states.items()}
        for user_id, sequence in sequences.items():
            # The sequence counts each new id, and passes every one that those ids had reached.
            joined = after.aliases_of(user_id) - before.aliases_of(user_id)
            to_pass = (sequences[each] + 1 - sequence for each in joined)
            rise = max([gained[user_id] + len(joined), *to_pass])
            changes[user_id].sequence += rise
            changes[user_id].revision += max(1, rise)
        return self._user_rows.change(connection, changes)

    def _move(
        self,
        connection: sa.Connection,
        rerouted: set[str],
        before: Links,
        after: Links,
        changes: Changes,
    ) -> tuple[dict[str, UserState], Counter[str]]:
        """Moves what was sent under some ids. Returns all concerned, and how much each gained."""
        holders = {before.links[each].to if each in before.links else each for each in rerouted}
        gainers = {after.links[each].to for each in rerouted if each in after.links}
        placed, moved = dict[Key, StoredEvent](), list[StoredEvent]()
        for event in self._tables.take_all(connection, holders, changes):
            sent_as = event.sent_as or event.user_id
            owner = after.owner_of(sent_as, event.own_ms) if sent_as in rerouted else event.user_id
            if owner == event.user_id:
                placed[event.key] = event
            else:
                event.user_id, event.sent_as = owner, None if sent_as == owner else sent_as
                moved.append(event)
        stayed = set(placed)
        for event in moved:
            placed.setdefault(event.key, event)

        counts = Counter(user_id for user_id, _ in placed)
        for user_id in rerouted | holders | gainers:
            changes[user_id].loose += counts[user_id]
        states = self._user_rows.change(connection, changes)
        repeats = self._tables.put(connection, list(placed.values()), states, changes, MOST_LOOSE)
        return states, Counter(user_id for user_id, _ in placed.keys() - stayed - repeats)


def _route(links: Links, any_id: str) -> tuple[str, int | None] | None:
    """Returns the part of an id's link that decides where its events belong."""
    link = links.links.get(any_id)
    return (link.to, link.shared_ms) if link else None
