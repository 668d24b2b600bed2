"""When a topic's lists are due to be checked for withdrawn items, and who checks them."""

import sqlalchemy as sa

from stream_app.store.database import Database
from stream_app.store.tables import counters, list_checks

_BETWEEN_CHECKS_MS = 20_000
# For this long after a withdrawal, a list that was made before it may still reach Kafka.
_IN_FLIGHT_MS = 15_000


class ListChecks:
    def __init__(self, database: Database, topic: str) -> None:
        self._database, self._topic, self._now_ms = database, topic, database.dialect.now_ms
        self._is_own = list_checks.c.topic == topic
        self._is_free = list_checks.c.claimed_ms < self._now_ms - _BETWEEN_CHECKS_MS

    def is_due(self) -> bool:
        is_settled = list_checks.c.checked_ms > counters.c.withdrawal_ms + _IN_FLIGHT_MS
        must_wait = sa.exists().where(self._is_own, is_settled | ~self._is_free)
        query = sa.select(counters.c.withdrawal_ms).where(~must_wait)
        with self._database.reading() as connection:
            return bool(connection.scalar(query))

    def claim(self) -> int | None:
        """Returns the check's start to one caller, and None to the others."""
        insert = self._database.dialect.insert(list_checks).values(
            topic=self._topic, claimed_ms=self._now_ms, checked_ms=0
        )
        upsert = insert.on_conflict_do_update(
            index_elements=["topic"], set_={"claimed_ms": self._now_ms}, where=self._is_free
        )
        with self._database.writing() as connection:
            started_ms: int | None = connection.scalar(upsert.returning(list_checks.c.claimed_ms))
        return started_ms

    def renew(self) -> None:
        """Keeps others from taking over a check that is still going on."""
        self._update(claimed_ms=self._now_ms)

    def finish(self, started_ms: int) -> None:
        self._update(claimed_ms=started_ms, checked_ms=started_ms)

    def _update(self, **values: object) -> None:
        self._database.write(list_checks.update().where(self._is_own).values(values))
