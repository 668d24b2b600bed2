"""Items and user profiles. A record replaces the earlier one; the same one changes nothing."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec
import sqlalchemy as sa

from engine.serving.catalogue import Change
from schemas.catalogue import Item, User
from stream_app.store.database import Database
from stream_app.store.dialects import as_json, fields_of, rows_parameter
from stream_app.store.erasure import Erasures
from stream_app.store.tables import counters, items, users

_PAGE = 5000
_ITEM = msgspec.json.Decoder(Item)


class CatalogueStore:
    def __init__(self, database: Database, erasures: Erasures) -> None:
        self._database, self._dialect, self._erasures = database, database.dialect, erasures

    def upsert_items(self, batch: Iterable[Item]) -> int:
        """Returns how many changed."""
        return self._set("record", {item.item_id: as_json(item) for item in batch})

    def set_blocked(self, item_ids: Iterable[str], blocked: bool) -> int:
        """Apart from the records, so that no import undoes it. Returns how many changed."""
        return self._set("blocked", dict.fromkeys(item_ids, blocked or None))

    def _set(self, column: str, values: Mapping[str, object]) -> int:
        if not values:
            return 0
        fields = fields_of(items, "item_id", "revision", column)
        insert = self._dialect.insert(items).from_select(
            list(fields), self._dialect.select_rows(fields)
        )
        upsert = insert.on_conflict_do_update(
            index_elements=[items.c.item_id],
            set_={name: insert.excluded[name] for name in ("revision", column)},
            where=items.c[column].is_distinct_from(insert.excluded[column]),
        )
        raised = counters.update().values(catalogue=counters.c.catalogue + 1)
        with self._database.writing() as connection:
            # The counter's lock makes revisions commit in their order, so a follower misses none.
            revision = connection.execute(raised.returning(counters.c.catalogue)).scalar_one()
            rows = [
                {"item_id": each, "revision": revision, column: values[each]} for each in values
            ]
            return len(
                connection.execute(upsert.returning(items.c.item_id), rows_parameter(rows)).all()
            )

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

    def upsert_users(self, batch: Iterable[User], times: Mapping[str, int] | None = None) -> int:
        """Returns how many changed. A forgotten user's record counts only with a later time."""
        profiles = {user.user_id: user.attributes for user in batch}
        fields = fields_of(users, "user_id", "sequence", "revision", "attributes", "forgotten_ms")
        insert = self._dialect.insert(users).from_select(
            list(fields), self._dialect.select_rows(fields)
        )
        upsert = insert.on_conflict_do_update(
            index_elements=[users.c.user_id],
            set_={"attributes": insert.excluded.attributes, "revision": users.c.revision + 1},
            where=users.c.attributes.is_distinct_from(insert.excluded.attributes),
        )
        with self._database.writing() as connection:
            # The counters' lock keeps an erasure from coming in between.
            connection.execute(sa.select(counters).with_for_update(read=True))
            markers, rows = self._erasures.markers(connection, profiles), []
            for user_id, attributes in sorted(profiles.items()):
                until_ms, sequence, revision = markers.get(user_id, (None, 0, 0))
                if until_ms is None or (attributes and (times or {}).get(user_id, 0) > until_ms):
                    row = (user_id, sequence, revision + 1, as_json(attributes), until_ms)
                    rows.append(dict(zip(fields, row, strict=True)))
                elif not attributes:
                    known = users.update().where(users.c.user_id == user_id)
                    connection.execute(known.values(attributes="{}", revision=users.c.revision + 1))
            return len(
                connection.execute(upsert.returning(users.c.user_id), rows_parameter(rows)).all()
            )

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
