"""Items and user profiles. A record replaces the earlier one; the same one changes nothing."""

from collections.abc import Collection, Iterable, Sequence

import msgspec
import sqlalchemy as sa

from schemas.catalogue import Item, User
from stream_app.store.database import Database
from stream_app.store.dialects import as_json, fields_of, rows_parameter
from stream_app.store.tables import IS_UNAVAILABLE, catalogue, items, users

_PAGE = 50_000
_ITEM = msgspec.json.Decoder(Item)


class CatalogueStore:
    def __init__(self, database: Database) -> None:
        self._database, self._dialect = database, database.dialect

    def upsert_items(self, batch: Iterable[Item]) -> int:
        """Returns how many changed."""
        rows = [
            {"item_id": item_id, "available": item.available, "record": as_json(item)}
            for item_id, item in sorted({item.item_id: item for item in batch}.items())
        ]
        fields = fields_of(items, "item_id", "available", "record")
        insert = self._dialect.insert(items).from_select(
            list(fields), self._dialect.select_rows(fields)
        )
        upsert = insert.on_conflict_do_update(
            index_elements=[items.c.item_id],
            set_={"available": insert.excluded.available, "record": insert.excluded.record},
            where=items.c.record != insert.excluded.record,
        )
        with self._database.writing() as connection:
            changed = connection.execute(
                upsert.returning(items.c.item_id), rows_parameter(rows)
            ).all()
            if changed:
                connection.execute(catalogue.update().values(revision=catalogue.c.revision + 1))
        return len(changed)

    def upsert_users(self, batch: Iterable[User]) -> int:
        """Returns how many changed."""
        rows = [
            {
                "user_id": user_id,
                "sequence": 0,
                "revision": 1,
                "attributes": as_json(user.attributes),
            }
            for user_id, user in sorted({user.user_id: user for user in batch}.items())
        ]
        fields = fields_of(users, "user_id", "sequence", "revision", "attributes")
        insert = self._dialect.insert(users).from_select(
            list(fields), self._dialect.select_rows(fields)
        )
        upsert = insert.on_conflict_do_update(
            index_elements=[users.c.user_id],
            set_={"attributes": insert.excluded.attributes, "revision": users.c.revision + 1},
            where=users.c.attributes.is_distinct_from(insert.excluded.attributes),
        )
        with self._database.writing() as connection:
            return len(
                connection.execute(upsert.returning(users.c.user_id), rows_parameter(rows)).all()
            )

    def revision(self) -> int:
        """Rises whenever an item changes."""
        with self._database.reading() as connection:
            return int(connection.execute(sa.select(catalogue.c.revision)).scalar_one())

    def unavailable(self) -> frozenset[str]:
        with self._database.reading() as connection:
            return frozenset(connection.scalars(sa.select(items.c.item_id).where(IS_UNAVAILABLE)))

    def items(self, item_ids: Collection[str]) -> list[Item]:
        query = sa.select(items.c.record).where(self._dialect.among_rows(items.c.item_id))
        with self._database.reading() as connection:
            records = connection.scalars(query, rows_parameter(list(item_ids)))
            return list(map(_ITEM.decode, records))

    def all_items(self) -> list[Item]:
        query = sa.select(items.c.record).order_by(items.c.item_id).limit(_PAGE)
        found: list[Item] = []
        with self._database.reading() as connection:
            while page := connection.scalars(
                query.where(items.c.item_id > (found[-1].item_id if found else ""))
            ).all():
                found += map(_ITEM.decode, page)
        return found

    def titles(self, item_ids: Collection[str]) -> dict[str, str]:
        return {item.item_id: item.title for item in self.items(item_ids) if item.title}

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
