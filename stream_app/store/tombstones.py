"""Which topics are keyed by user, and which forgotten users still need a tombstone in each."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from stream_app.store.database import Database
from stream_app.store.dialects import as_json, rows_parameter
from stream_app.store.erasure import digest
from stream_app.store.tables import forgotten, user_topics

_COMMAND_GRACE_MS = 10_000  # in which `user forget` publishes its own tombstones
_DUE_AT_ONCE = 5000


class Due(NamedTuple):
    user_id: str
    erasure: int
    age_ms: int
    published_to: frozenset[str]


class TombstoneLedger:
    def __init__(self, database: Database) -> None:
        self._database, self._dialect = database, database.dialect
        self._age_ms = database.dialect.now_ms - forgotten.c.at_ms

    def topics(self) -> dict[str, bool]:
        """Returns the topics of every namespace, and whether each holds lists or else profiles."""
        with self._database.reading() as connection:
            return dict(connection.execute(sa.select(user_topics)).all())

    def add_topics(self, holds_lists: Mapping[str, bool]) -> None:
        rows = [{"topic": topic, "holds_lists": own} for topic, own in holds_lists.items()]
        self._database.write(
            self._dialect.insert(user_topics).values(rows).on_conflict_do_nothing()
        )

    def due(self, user_ids: Collection[str]) -> list[Due]:
        own = self._dialect.among_rows(forgotten.c.digest)
        return self._select(own, rows_parameter(list(map(digest, user_ids))))

    def overdue(self) -> list[Due]:
        """Returns the latest users whose tombstones the command could not publish."""
        return self._select(self._age_ms > _COMMAND_GRACE_MS, {}, _DUE_AT_ONCE)

    def record(self, published: Collection[Due], all_topics: Collection[str]) -> None:
        """Stores which topics have the tombstones. An id goes once all topics have them."""
        update = forgotten.update().where(
            forgotten.c.digest == sa.bindparam("own"), forgotten.c.erasure == sa.bindparam("number")
        )
        rows = []
        for due in sorted(published):
            is_complete = due.published_to.issuperset(all_topics)
            rows.append(
                {
                    "own": digest(due.user_id),
                    "number": due.erasure,
                    "pending": None if is_complete else due.user_id,
                    "published_to": None if is_complete else as_json(due.published_to),
                }
            )
        if rows:
            with self._database.writing() as connection:
                connection.execute(update, rows)
            self._database.scrub()

    def _select(
        self, condition: sa.ColumnElement[bool], values: dict[str, str], limit: int | None = None
    ) -> list[Due]:
        query = (
            sa.select(
                forgotten.c.pending, forgotten.c.erasure, self._age_ms, forgotten.c.published_to
            )
            .where(forgotten.c.pending.is_not(None), condition)
            .order_by(forgotten.c.at_ms.desc())
            .limit(limit)
        )
        with self._database.reading() as connection:
            return [
                Due(user_id, erasure, age_ms, frozenset(msgspec.json.decode(topics or "[]")))
                for user_id, erasure, age_ms, topics in connection.execute(query, values)
            ]
