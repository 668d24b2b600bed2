"""A group's progress: where a new one starts, and what a member commits."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.fields import parse_timestamp, wall_clock_ms
from stream_app.failures import OutageError
from stream_app.kafka.clients import connected, new_admin, new_consumer
from stream_app.kafka.topics import Topics, partitions_of, worker_group
from stream_app.settings import Settings

log = structlog.get_logger(__name__)

Batch = Mapping[TopicPartition, Sequence[ConsumerRecord]]


class Offsets:
    """Commits in the background, so that the next batch need not wait."""

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer = consumer
        self._next: dict[TopicPartition, int] = {}
        self._committed: dict[TopicPartition, int] = {}
        self._committing: asyncio.Task[None] | None = None

    def advance(self, batch: Batch) -> None:
        self._next |= {partition: records[-1].offset + 1 for partition, records in batch.items()}

    def lag(self) -> int:
        """Over the partitions that have given this member a record."""
        own = self._next.keys() & self._consumer.assignment()
        return sum(max(0, (self._consumer.highwater(each) or 0) - self._next[each]) for each in own)

    async def commit(self) -> None:
        """Raises what went wrong with the commit before this one."""
        await self.flush()
        assigned = self._consumer.assignment()
        self._next = {each: offset for each, offset in self._next.items() if each in assigned}
        if moved := dict(self._next.items() - self._committed.items()):
            self._committing = asyncio.create_task(self._commit(moved))

    async def flush(self) -> None:
        committing, self._committing = self._committing, None
        if committing:
            await committing

    async def _commit(self, offsets: dict[TopicPartition, int]) -> None:
        # Kafka drops a deleted topic's offsets. Ours would skip its successor's records.
        earlier = list(offsets.keys() & self._committed.keys())
        if None in await asyncio.gather(*map(self._consumer.committed, earlier)):
            raise OutageError("committed offsets vanished, so a topic was recreated: rereading it")
        try:
            await self._consumer.commit(offsets)
            self._committed |= offsets
        except (CommitFailedError, IllegalStateError):
            log.info("partitions moved during a batch, so their new owner repeats it")


def start_time(start_from: str) -> int | None:
    """In epoch milliseconds. None for the latest record."""
    if (name := start_from.lower()) in ("earliest", "latest"):
        return 0 if name == "earliest" else None
    try:
        return parse_timestamp(start_from, wall_clock_ms())
    except InvalidRecordError as error:
        raise StreamrecError(
            f"bad setting start_from: not earliest or latest, and {error}"
        ) from None


async def place_new_group(settings: Settings) -> None:
    """Commits the starting offsets, so that whatever has none later on starts at the earliest."""
    if (since_ms := start_time(settings.start_from)) == 0:
        return
    group = worker_group(settings)
    async with connected(new_admin(settings), settings) as admin:
        if await admin.list_consumer_group_offsets(group):
            return
        partitions = await partitions_of(admin, Topics.of(settings).events)
    async with connected(new_consumer(settings, group=group), settings) as consumer:
        consumer.assign(partitions)
        offsets = await consumer.end_offsets(partitions)
        if since_ms is not None:
            found = await consumer.offsets_for_times(dict.fromkeys(partitions, since_ms))
            offsets |= {partition: at.offset for partition, at in found.items() if at}
        with suppress(CommitFailedError):  # another worker has placed the group and joined it
            await consumer.commit(offsets)
