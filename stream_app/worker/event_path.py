"""The steps of a batch of events. `Delivery` takes the last: (5) commit the offsets."""

import asyncio
import time
from collections.abc import Sequence

from aiokafka import ConsumerRecord

from schemas.fields import wall_clock_ms
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.topics import Topics
from stream_app.live import metrics
from stream_app.live.activity import BatchSummary
from stream_app.live.context import Context
from stream_app.worker.batch import BatchProcessor, Output

_HEAVY_USERS_SHARE = 0.1  # of the worker's time, under load
_RECHECKS = 3


class EventPath:
    def __init__(self, context: Context, processor: BatchProcessor, publisher: Publisher) -> None:
        self._context, self._publisher = context, publisher
        self._topics = Topics.of(context.settings)
        self._processor = processor
        # What an earlier session left unchecked may have landed late, or not at all.
        processor.unchecked = dict.fromkeys(processor.unchecked, -1)
        self._publishing: asyncio.Task[None] | None = None
        self._heavy_users_turn = 0.0

    async def begin(self, records: list[ConsumerRecord]) -> None:
        started = time.monotonic()
        # (1) Store the events in one transaction, and (2) score.
        output = await self._context.between_batches(self._processor.process, records)
        # (3) Publish, while the next batch is stored and scored.
        await self._published()
        self._publishing = asyncio.create_task(self._publish(output, records, started))

    async def finish(self, now: bool) -> bool:
        context, processor, started = self._context, self._processor, time.monotonic()
        if processor.deferred:
            if not now and started < self._heavy_users_turn:
                return False
            output = await context.between_batches(processor.deferred_lists)
            self._heavy_users_turn = started + (time.monotonic() - started) / _HEAVY_USERS_SHARE
            await self._published()
            await self._publish(output)
        await self._published()
        # (4) Republish what may have landed after a newer list, since compaction keeps the last.
        for _ in range(_RECHECKS):
            if not processor.unchecked:
                return True
            await self._publish(await context.between_batches(processor.corrections))
        return not processor.unchecked

    def observe(self, partitions: int, lag: int) -> None:
        self._context.health.progress()
        self._context.activity.partitions, self._context.activity.lag = partitions, lag
        metrics.PARTITIONS.set(partitions)
        metrics.LAG.set(lag)

    async def _published(self) -> None:
        publishing, self._publishing = self._publishing, None
        if publishing:
            await publishing

    async def _publish(
        self, output: Output, records: Sequence[ConsumerRecord] = (), started: float = 0
    ) -> None:
        """Returns when Kafka has acknowledged all of it."""
        await self._publisher.publish(self._topics.recommendations, output.lists)
        await self._publisher.publish(self._topics.dead_letters, output.dead_letters)
        metrics.DEAD_LETTERS.inc(len(output.dead_letters))
        for strategy, count in output.strategies.items():
            metrics.LISTS.labels(strategy).inc(count)
        if records:
            waited_ms = max(0, wall_clock_ms() - min(record.timestamp for record in records))
            summary = BatchSummary(len(records), len(output.lists), waited_ms, *output.lookups)
            self._context.activity.add(summary)
            metrics.LATENCY.observe(waited_ms / 1000)
            metrics.BATCH_SECONDS.observe(time.monotonic() - started)
