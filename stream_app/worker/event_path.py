"""The delivery promise. Faust's own per-event path is slow and commits past failures."""

import asyncio
import time
from itertools import chain

import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError
from mode import Service

from schemas.fields import wall_clock_ms
from stream_app.kafka.clients import connected, new_consumer
from stream_app.kafka.topics import worker_group
from stream_app.worker import metrics
from stream_app.worker.activity import BatchSummary
from stream_app.worker.batch import BatchProcessor
from stream_app.worker.context import WorkerContext

log = structlog.get_logger(__name__)

Batch = dict[TopicPartition, list[ConsumerRecord]]

_POLL_MS = 200


class EventPath(Service):
    """Any failure crashes the service before the commit, so the batch is read again."""

    mundane_level = "debug"

    def __init__(self, context: WorkerContext) -> None:
        super().__init__()
        self._context = context
        self._processor = BatchProcessor(context)
        self._overdue: list[str] = []
        self._next_offsets: dict[TopicPartition, int] = {}
        self._draining = False
        self._idle = asyncio.Lock()

    async def drain(self) -> None:
        """Finishes the batch in hand and leaves the group."""
        self._draining = True
        async with self._idle:
            pass

    @Service.task
    async def _consume(self) -> None:
        settings, health = self._context.settings, self._context.health
        client = new_consumer(settings, *self._context.topics.events, group=worker_group(settings))
        async with self._idle, connected(client, settings) as consumer:
            health.consuming = True
            log.info("consuming", topics=list(self._context.topics.events))
            try:
                while not self._draining:
                    wait_ms = 0 if self._overdue else _POLL_MS
                    batch = await consumer.getmany(
                        timeout_ms=wait_ms, max_records=settings.batch_size
                    )
                    if batch or self._overdue:
                        with metrics.BATCH_SECONDS.time():
                            await self._deliver(consumer, batch)
                    self._measure_lag(consumer, batch)
                    health.progressed = time.monotonic()
            finally:
                health.consuming = False

    async def _deliver(self, consumer: AIOKafkaConsumer, batch: Batch) -> None:
        await self._store_and_publish(list(chain.from_iterable(batch.values())))
        if self._overdue:
            await self._store_and_publish([])
        await _commit(consumer, batch)  # (4) only now is the batch done

    async def _store_and_publish(self, records: list[ConsumerRecord]) -> None:
        context, processor = self._context, self._processor
        # (1) Store the events in one transaction, and (2) score.
        lists, dead_letters = await context.between_batches(
            processor.process, records, self._overdue
        )
        # (3) Publish, and wait for the acknowledgements.
        await context.publisher.publish(context.topics.recommendations, lists.records)
        await context.publish_dead_letters(dead_letters)
        for strategy, count in lists.strategies.items():
            metrics.LISTS.labels(strategy).inc(count)
        if records:
            waited = max(0, wall_clock_ms() - min(record.timestamp for record in records))
            context.activity.add(
                BatchSummary(
                    len(records), len(lists.records), waited, lists.cache_hits, lists.cache_misses
                )
            )
        # Ours may have landed after another worker's newer list, and compaction keeps the last.
        self._overdue = await context.between_batches(processor.outdated, lists.revisions)

    def _measure_lag(self, consumer: AIOKafkaConsumer, batch: Batch) -> None:
        """Over the partitions that have given this worker a record."""
        assigned = consumer.assignment()
        known = self._next_offsets | _next_offsets(batch)
        self._next_offsets = {part: known[part] for part in assigned if part in known}
        ends = ((consumer.highwater(part) or 0, at) for part, at in self._next_offsets.items())
        activity = self._context.activity
        activity.lag, activity.partitions = sum(max(0, end - at) for end, at in ends), len(assigned)
        metrics.LAG.set(activity.lag)
        metrics.PARTITIONS.set(activity.partitions)


def _next_offsets(batch: Batch) -> dict[TopicPartition, int]:
    return {partition: records[-1].offset + 1 for partition, records in batch.items()}


async def _commit(consumer: AIOKafkaConsumer, batch: Batch) -> None:
    assigned = consumer.assignment()
    offsets = {part: offset for part, offset in _next_offsets(batch).items() if part in assigned}
    if not offsets:
        return
    try:
        await consumer.commit(offsets)
    except (CommitFailedError, IllegalStateError):
        log.info("partitions moved during a batch, so their new owner repeats it")
