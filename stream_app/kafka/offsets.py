"""A group's progress: where a new one starts, and what a member commits."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError
from aiokafka.structs import OffsetAndMetadata

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.fields import parse_timestamp, wall_clock_ms
from stream_app.kafka import internals
from stream_app.kafka.clients import ANSWER_SECONDS, open_admin, open_consumer
from stream_app.kafka.metadata import Described, Topic
from stream_app.kafka.topics import Topics, require_topics, worker_group
from stream_app.process.failures import KafkaOutageError
from stream_app.process.tasks import discard
from stream_app.settings import Settings

log = structlog.get_logger(__name__)

_LABEL = "topic-id:"


class Offsets:
    """Commits a consumer's positions, in the background so that the next batch need not wait.

    Each commit names its topic's id. An offset in a deleted topic is therefore never taken for
    one in a new topic of that name, whoever committed it and however late.
    """

    def __init__(self, consumer: AIOKafkaConsumer, topics: Mapping[str, Topic]) -> None:
        """The topics must have been described before the consumer fetched anything."""
        self._consumer = consumer
        self._labels = {name: topic.id and _LABEL + topic.id for name, topic in topics.items()}
        self._assignment: object = None
        self._committed: dict[TopicPartition, int] = {}
        self._committing: asyncio.Task[None] | None = None

    async def check_assignment(self) -> None:
        """Rewinds newly assigned partitions whose committed offsets are of a deleted topic."""
        if (assignment := internals.assignment_of(self._consumer)) is self._assignment:
            return
        async with asyncio.timeout(ANSWER_SECONDS):
            found = await internals.committed_offsets(self._consumer, self._consumer.assignment())
            stale = [
                partition
                for partition, (_, label) in found.items()
                if label.startswith(_LABEL) and self._labels[partition.topic] not in (label, None)
            ]
            if stale:
                log.warning("the offsets are of a deleted topic", topic=stale[0].topic)
                with suppress(IllegalStateError):  # they have moved on, and get checked there
                    await self._consumer.seek_to_beginning(*stale)
        self._assignment, self._committed = assignment, {}

    def lag(self) -> int:
        """Counts the records that are ready, and so none of a transaction that is still open."""
        lag = 0
        for partition, position in internals.positions(self._consumer).items():
            lag += max(0, (self._consumer.last_stable_offset(partition) or 0) - position)
        return lag

    async def commit(self) -> None:
        """All that was fetched must be done. Raises what went wrong with the commit before."""
        await self.flush()
        if internals.assignment_of(self._consumer) is not self._assignment:
            return
        # A position is also past the transactions' markers and aborted records that follow.
        positions = internals.positions(self._consumer)
        if moved := dict(positions.items() - self._committed.items()):
            self._committing = asyncio.create_task(self._commit(moved))

    async def flush(self) -> None:
        committing, self._committing = self._committing, None
        if committing:
            await committing

    def abandon(self) -> None:
        """Gives up a commit that is under way."""
        discard(self._committing)

    async def _commit(self, positions: dict[TopicPartition, int]) -> None:
        offsets = {
            partition: OffsetAndMetadata(position, self._labels[partition.topic] or "")
            for partition, position in positions.items()
        }
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self._check_topics_without_ids(positions)
                await self._consumer.commit(offsets)
            self._committed |= positions
        except CommitFailedError, IllegalStateError:
            log.debug("partitions moved during a batch, so their new owner repeats it")
        except TimeoutError:
            raise KafkaOutageError(f"Kafka has taken no commit in {ANSWER_SECONDS} s") from None

    async def _check_topics_without_ids(self, positions: Mapping[TopicPartition, int]) -> None:
        """On an old broker, the only sign of a new topic is that the old one's offsets are gone."""
        earlier = [e for e in positions if e in self._committed and not self._labels[e.topic]]
        if len(await internals.committed_offsets(self._consumer, earlier)) < len(earlier):
            raise KafkaOutageError("Kafka no longer shows the committed offsets")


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
    topics = await require_topics(settings, Topics.of(settings).events)
    partitions = Described(topics, set()).partitions()
    async with open_admin(settings) as admin:
        if await admin.list_consumer_group_offsets(group):
            return
    async with open_consumer(settings, group=group) as consumer:
        consumer.assign(partitions)
        offsets = await consumer.end_offsets(partitions)
        if since_ms is not None:
            found = await consumer.offsets_for_times(dict.fromkeys(partitions, since_ms))
            offsets |= {partition: at.offset for partition, at in found.items() if at}
        with suppress(CommitFailedError):  # another worker has placed the group and joined it
            await consumer.commit(offsets)
