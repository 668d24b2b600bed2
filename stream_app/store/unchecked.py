"""The users whose lists are on their way to Kafka, so that another process can finish the job.

Compaction keeps a user's last record. A list that lands late may follow a newer one, so its
publisher checks afterwards whether the user has changed. These rows outlive a publisher that
is killed before that check.
"""

from collections.abc import Collection
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from stream_app.store.database import Database
from stream_app.store.deployment import WORKER_TIMEOUT_MS, live_names
from stream_app.store.dialects import as_json
from stream_app.store.tables import unchecked_lists as table

NO_PRODUCER = -1
_EPOCH_KEPT_MS = 7 * 86_400_000  # well past the day after which Kafka forgets a producer


class Sender(NamedTuple):
    """A process, and the Kafka producer through which it publishes lists."""

    owner: str
    topic: str
    producer_id: int
    epoch: int


class UncheckedLists:
    def __init__(self, database: Database) -> None:
        self._database, self._now_ms = database, database.dialect.now_ms
        self._insert = table.insert().values(at_ms=self._now_ms)
        self._delete_own = table.delete().where(
            *(table.c[name] == sa.bindparam(name) for name in Sender._fields)
        )

    def add(self, connection: sa.Connection, sender: Sender, user_ids: Collection[str]) -> None:
        if user_ids:
            connection.execute(self._insert, sender._asdict() | {"user_ids": as_json(user_ids)})

    def note(self, sender: Sender, user_ids: Collection[str]) -> None:
        with self._database.writing() as connection:
            self.add(connection, sender, user_ids)

    def replace(self, sender: Sender, user_ids: Collection[str]) -> None:
        """Leaves only these users unchecked of the sender's."""
        with self._database.writing() as connection:
            connection.execute(self._delete_own.where(_HAS_USERS), sender._asdict())
            self.add(connection, sender, list(user_ids))

    def adopt(self, own: Sender, topics: Collection[str] = ()) -> tuple[Sender, list[str]] | None:
        """Takes over the users of one producer that is gone, with that producer's next epoch.

        Once a partition has a record of the new epoch, Kafka refuses the old producer there.
        """
        is_gone = table.c.owner.not_in(live_names(self._now_ms)) & (
            table.c.at_ms < self._now_ms - WORKER_TIMEOUT_MS
        )
        was_own = (table.c.owner == own.owner) & (table.c.producer_id != own.producer_id)
        abandoned = sa.and_(_HAS_USERS, table.c.topic.in_({own.topic, *topics}), is_gone | was_own)
        with self._database.reading() as connection:
            producer_id = connection.scalar(sa.select(table.c.producer_id).where(abandoned))
        if producer_id is None:
            return None
        of_producer = table.c.producer_id == producer_id
        with self._database.writing() as connection:
            take = table.delete().where(abandoned, of_producer).returning(table.c.user_ids)
            if not (taken := connection.scalars(take).all()):  # another process was quicker
                return None
            user_ids = sorted({each for text in taken for each in msgspec.json.decode(text)})
            used = connection.scalar(sa.select(sa.func.max(table.c.epoch)).where(of_producer))
            sender = Sender(own.owner, own.topic, producer_id, (used or 0) + 1)
            self.add(connection, sender, user_ids)
            is_old = table.c.at_ms < self._now_ms - _EPOCH_KEPT_MS
            connection.execute(table.delete().where(~_HAS_USERS, of_producer | is_old))
            connection.execute(self._insert, sender._asdict() | {"user_ids": None})
        return sender, user_ids


_HAS_USERS = table.c.user_ids.is_not(None)
