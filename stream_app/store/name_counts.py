"""Counts records by name, over all workers: skipped event names, and ignored fields."""

from collections import Counter

import msgspec
import sqlalchemy as sa

from stream_app.store.database import Database

NAMES_KEPT = 100


class NameCount(msgspec.Struct):
    name: str
    records: int
    last_ms: int


class NameCounts:
    def __init__(self, database: Database, table: sa.Table) -> None:
        self._database, self._table, self._now_ms = database, table, database.dialect.now_ms

    def add(self, counts: Counter[str]) -> None:
        """Keeps only the latest names, so that a field full of ids cannot fill the table."""
        table = self._table
        rows = [
            {"name": name, "records": count, "last_ms": self._now_ms}
            for name, count in sorted(counts.most_common(NAMES_KEPT))
        ]
        insert = self._database.dialect.insert(table).values(rows)
        summed = table.c.records + insert.excluded.records
        upsert = insert.on_conflict_do_update(
            index_elements=["name"], set_={"records": summed, "last_ms": insert.excluded.last_ms}
        )
        latest_first = (table.c.last_ms.desc(), table.c.records.desc())
        kept = sa.select(table.c.name).order_by(*latest_first).limit(NAMES_KEPT)
        with self._database.writing() as connection:
            connection.execute(upsert)
            connection.execute(table.delete().where(table.c.name.not_in(kept)))

    def all(self) -> list[NameCount]:
        """Returns the most frequent first."""
        query = sa.select(self._table).order_by(self._table.c.records.desc(), "name")
        with self._database.reading() as connection:
            return [NameCount(*row) for row in connection.execute(query)]
