"""Items and user profiles. Storing the same record again changes nothing.

A record from Kafka counts only if it is newer than the last from there. One from a file has no
position, so it always counts.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec
import sqlalchemy as sa

from engine.rules.catalogue import Change
from schemas.catalogue import Item, ItemRecord, ItemUpdate, User, merge_items
from stream_app.store.database import Database
from stream_app.store.dialects import as_json, fields_of, rows_parameter
from stream_app.store.erasure import Erasures, Marker
from stream_app.store.item_records import StoredItem
from stream_app.store.positions import Position, Positioned, stored_position
from stream_app.store.tables import counters, items, users

_PAGE = 5000
_ITEM = msgspec.json.Decoder(Item)
_UPDATES = msgspec.json.Decoder(dict[str, Position])


class CatalogueStore:
    def __init__(self, database: Database, erasures: Erasures) -> None:
        self._database, self._dialect, self._erasures = database, database.dialect, erasures

    def upsert_items(self, batch: Iterable[ItemRecord]) -> int:
        """Returns how many changed."""
        if not (records := list(batch)):
            return 0
        updated = [each.item_id for each in records if isinstance(each, ItemUpdate)]
        with self._database.writing() as connection:
            revision = self._next_revision(connection)
            earlier = [each.item for each in self._stored_items(connection, updated).values()]
            return self._write_records(connection, revision, merge_items([*earlier, *records]))

    def set_blocked(self, item_ids: Iterable[str], blocked: bool) -> int:
        """Apart from the records, so that no import undoes it. Returns how many changed."""
        if not (values := dict.fromkeys(item_ids, blocked or None)):
            return 0
        with self._database.writing() as connection:
            revision = self._next_revision(connection)
            changed = self._write_items(connection, revision, "blocked", values)
            if changed and blocked:
                self._note_withdrawal(connection)
        return len(changed)

    def apply_item_records(self, batch: Sequence[Positioned[ItemRecord]]) -> None:
        with self._database.writing() as connection:
            revision = self._next_revision(connection)
            stored = self._stored_items(connection, [each.record.item_id for each in batch])
            applied: dict[str, StoredItem] = {}
            for record, position in batch:
                own = stored.setdefault(record.item_id, StoredItem(Item(record.item_id)))
                if own.apply(record, position):
                    applied[record.item_id] = own
            self._write_records(connection, revision, [each.item for each in applied.values()])
            rows = [
                {
                    "item_id": item_id,
                    "position": as_json(own.position) if own.position else None,
                    "updates": as_json(own.updates) if own.updates else None,
                }
                for item_id, own in applied.items()
            ]
            self._keep_positions(connection, items.c.item_id, rows)

    def _stored_items(
        self, connection: sa.Connection, item_ids: Sequence[str]
    ) -> dict[str, StoredItem]:
        query = sa.select(items.c.item_id, items.c.record, items.c.position, items.c.updates).where(
            self._dialect.among_rows(items.c.item_id), items.c.record.is_not(None)
        )
        return {
            item_id: StoredItem(
                _ITEM.decode(record), stored_position(position), _UPDATES.decode(updates or "{}")
            )
            for item_id, record, position, updates in connection.execute(
                query, rows_parameter(item_ids)
            )
        }

    def _write_records(
        self, connection: sa.Connection, revision: int, records: Sequence[Item]
    ) -> int:
        values = {item.item_id: as_json(item) for item in records}
        changed = self._write_items(connection, revision, "record", values)
        if any(item.item_id in changed for item in records if not item.available):
            self._note_withdrawal(connection)
        return len(changed)

    def _note_withdrawal(self, connection: sa.Connection) -> None:
        """Makes a worker look for the item in the lists that are already published."""
        connection.execute(counters.update().values(withdrawal_ms=self._dialect.now_ms))

    def _next_revision(self, connection: sa.Connection) -> int:
        """The counter's lock makes revisions commit in their order, so a follower misses none."""
        raised = counters.update().values(catalogue=counters.c.catalogue + 1)
        return int(connection.execute(raised.returning(counters.c.catalogue)).scalar_one())

    def _write_items(
        self, connection: sa.Connection, revision: int, column: str, values: Mapping[str, object]
    ) -> set[str]:
        """Returns the ids of those that changed."""
        fields = fields_of(items, "item_id", "revision", column)
        insert = self._dialect.insert(items).from_select(
            list(fields), self._dialect.select_rows(fields)
        )
        upsert = insert.on_conflict_do_update(
            index_elements=[items.c.item_id],
            set_={name: insert.excluded[name] for name in ("revision", column)},
            where=items.c[column].is_distinct_from(insert.excluded[column]),
        )
        rows = [{"item_id": each, "revision": revision, column: values[each]} for each in values]
        return set(connection.scalars(upsert.returning(items.c.item_id), rows_parameter(rows)))

    def _keep_positions(
        self,
        connection: sa.Connection,
        key: sa.Column[str],
        rows: Sequence[Mapping[str, str | None]],
    ) -> None:
        """Also of the records that changed nothing, since an older one must not follow them."""
        if rows:
            given = self._dialect.select_rows(fields_of(key.table, *rows[0])).subquery()
            values = {name: given.c[name] for name in rows[0] if name != key.name}
            update = key.table.update().where(key == given.c[key.name]).values(values)
            connection.execute(update, rows_parameter(rows))

    def changes(self, after_revision: int) -> Iterator[list[Change]]:
        """In pages, oldest first."""
        place = (items.c.revision, items.c.item_id)
        query = sa.select(*place, items.c.record, items.c.blocked).order_by(*place).limit(_PAGE)
        page = query.where(items.c.revision > after_revision)
        while True:
            with self._database.reading() as connection:
                rows = connection.execute(page).all()
            if not rows:
                return
            yield [
                Change(item_id, _ITEM.decode(record) if record else None, bool(blocked))
                for _, item_id, record, blocked in rows
            ]
            page = query.where(sa.tuple_(*place) > sa.tuple_(*rows[-1][:2]))

    def all_items(self) -> list[Item]:
        latest = {each.item_id: each.record for page in self.changes(0) for each in page}
        return list(filter(None, latest.values()))

    def items(self, item_ids: Collection[str]) -> list[Item]:
        query = sa.select(items.c.record).where(self._dialect.among_rows(items.c.item_id))
        with self._database.reading() as connection:
            records = connection.scalars(query, rows_parameter(list(item_ids)))
            return list(map(_ITEM.decode, filter(None, records)))

    def blocked(self) -> list[str]:
        with self._database.reading() as connection:
            query = sa.select(items.c.item_id).where(items.c.blocked).order_by(items.c.item_id)
            return list(connection.scalars(query))

    def titles(self, item_ids: Collection[str]) -> dict[str, str]:
        return {item.item_id: item.title for item in self.items(item_ids) if item.title}

    def upsert_users(self, batch: Iterable[User]) -> int:
        """Returns how many changed. A file never brings a forgotten user's profile back."""
        profiles = {user.user_id: user.attributes for user in batch}

        def write(connection: sa.Connection) -> int:
            markers = self._markers(connection, profiles)
            allowed = {each: profiles[each] for each in profiles if each not in markers}
            return self._write_users(connection, allowed, markers)

        return self._database.write_with_retries(write)

    def apply_user_records(self, batch: Sequence[Positioned[User]]) -> None:
        """A forgotten user's record counts only if it is later than the erasure."""
        user_ids = [each.record.user_id for each in batch]
        with self._database.writing() as connection:
            markers = self._markers(connection, user_ids)
            stored = self._user_positions(connection, user_ids)
            positions = {user_id: marker.position for user_id, marker in markers.items()}
            positions |= {user_id: position for user_id, position in stored.items() if position}
            newer = _newest(batch, positions)
            for user_id in markers.keys() & newer.keys():
                profile, position = newer[user_id]
                # The erasure's own tombstone comes back from the topic, and must leave no row.
                has_effect = profile.attributes or user_id in stored
                if not has_effect or position.timestamp <= markers[user_id].until_ms:
                    del newer[user_id]
            profiles = {user_id: each.record.attributes for user_id, each in newer.items()}
            self._write_users(connection, profiles, markers)
            rows = [{"user_id": each, "position": as_json(newer[each].position)} for each in newer]
            self._keep_positions(connection, users.c.user_id, rows)

    def _user_positions(
        self, connection: sa.Connection, user_ids: Sequence[str]
    ) -> dict[str, str | None]:
        """Returns the position of each user who has a row."""
        wanted = self._dialect.among_rows(users.c.user_id)
        query = sa.select(users.c.user_id, users.c.position).where(wanted)
        return dict(connection.execute(query, rows_parameter(user_ids)).all())

    def _markers(self, connection: sa.Connection, user_ids: Collection[str]) -> dict[str, Marker]:
        """The counters' lock keeps an erasure, or another profile, from coming in between."""
        connection.execute(sa.select(counters).with_for_update())
        return self._erasures.markers(connection, user_ids)

    def _write_users(
        self,
        connection: sa.Connection,
        profiles: Mapping[str, Mapping[str, str]],
        markers: Mapping[str, Marker],
    ) -> int:
        fields = fields_of(users, "user_id", "sequence", "revision", "attributes", "forgotten_ms")
        insert = self._dialect.insert(users).from_select(
            list(fields), self._dialect.select_rows(fields)
        )
        raised = users.c.revision + sa.literal_column("1")  # Citus takes no parameter there
        upsert = insert.on_conflict_do_update(
            index_elements=[users.c.user_id],
            set_={"attributes": insert.excluded.attributes, "revision": raised},
            where=users.c.attributes.is_distinct_from(insert.excluded.attributes),
        )
        rows = []
        for user_id, attributes in sorted(profiles.items()):
            marker = markers.get(user_id, Marker())
            counts = (marker.sequence, marker.revision + 1)
            row = (user_id, *counts, as_json(attributes), marker.until_ms or None)
            rows.append(dict(zip(fields, row, strict=True)))
        changed = connection.execute(upsert.returning(users.c.user_id), rows_parameter(rows))
        return len(changed.all())

    def all_users(self, page_size: int) -> Iterator[list[User]]:
        """Yields pages of those who have a profile."""
        query = sa.select(users.c.user_id).where(users.c.attributes.is_not(None))
        query, page = query.order_by(users.c.user_id).limit(page_size), [""]
        while True:
            with self._database.reading() as connection:
                page = list(connection.scalars(query.where(users.c.user_id > page[-1])))
            if not page:
                return
            yield self.users(page)

    def users(self, user_ids: Sequence[str]) -> list[User]:
        """Those that have a profile."""
        query = sa.select(users.c.user_id, users.c.attributes).where(
            self._dialect.among_rows(users.c.user_id), users.c.attributes.is_not(None)
        )
        with self._database.reading() as connection:
            return [
                User(user_id, msgspec.json.decode(attributes))
                for start in range(0, len(user_ids), _PAGE)
                for user_id, attributes in connection.execute(
                    query, rows_parameter(user_ids[start : start + _PAGE])
                )
            ]


def _newest(
    batch: Sequence[Positioned[User]], stored: Mapping[str, str | None]
) -> dict[str, Positioned[User]]:
    """Returns each user's newest record, where that is newer than the stored one."""
    newest: dict[str, Positioned[User]] = {}
    for each in batch:
        user_id = each.record.user_id
        earlier = newest.get(user_id)
        latest = earlier.position if earlier else stored_position(stored.get(user_id))
        if each.position.is_after(latest):
            newest[user_id] = each
    return newest
