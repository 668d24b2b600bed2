"""How many records of each event name the mapping has skipped, summed over the workers."""

from collections import Counter

import msgspec
import sqlalchemy as sa

from stream_app.store.database import Database
from stream_app.store.tables import skipped_names

NAMES_KEPT = 100


class SkippedName(msgspec.Struct):
    name: str
    records: int
    last_ms: int


class SkippedNames:
    def __init__(self, database: Database) -> None:
        self._database, self._now_ms = database, database.dialect.now_ms

    def add(self, counts: Counter[str]) -> None:
        """Keeps only the latest names, so that a field full of ids cannot fill the table."""
        rows = [
            {"name": name, "records": count, "last_ms": self._now_ms}
            for name, count in sorted(counts.most_common(NAMES_KEPT))
        ]
        insert = self._database.dialect.insert(skipped_names).values(rows)
        summed = skipped_names.c.records + insert.excluded.records
        upsert = insert.on_conflict_do_update(
            index_elements=["name"], set_={"records": summed, "last_ms": insert.excluded.last_ms}
        )
        latest_first = (skipped_names.c.last_ms.desc(), skipped_names.c.records.desc())
        kept = sa.select(skipped_names.c.name).order_by(*latest_first).limit(NAMES_KEPT)
        with self._database.writing() as connection:
            connection.execute(upsert)
            connection.execute(skipped_names.delete().where(skipped_names.c.name.not_in(kept)))

    def all(self) -> list[SkippedName]:
        """Returns the most frequent first."""
        query = sa.select(skipped_names).order_by(skipped_names.c.records.desc(), "name")
        with self._database.reading() as connection:
            return [SkippedName(*row) for row in connection.execute(query)]
