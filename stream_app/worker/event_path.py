"""The steps of a batch of events. `Delivery` takes the last: (5) commit the offsets."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from aiokafka import ConsumerRecord

from schemas.fields import wall_clock_ms
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.records import shorten_dead_letter
from stream_app.kafka.topics import Topics
from stream_app.live import metrics
from stream_app.live.activity import BatchSummary
from stream_app.live.context import Context
from stream_app.live.list_publisher import ListPublisher, Lists
from stream_app.process.tasks import discard
from stream_app.worker.batch import BatchProcessor, Output
from stream_app.worker.side_work import SideWork

_CHECK_ROUNDS = 3
_ADOPTION_SECONDS = 3.0


class EventPath:
    def __init__(
        self, context: Context, processor: BatchProcessor, publisher: Publisher, side_work: SideWork
    ) -> None:
        self._context, self._processor, self._publisher = context, processor, publisher
        self._topics, self._side_work = Topics.of(context.settings), side_work
        self._lists = ListPublisher(
            context.settings, context.stores, context.name, publisher, self._current_lists
        )
        self._publishing: asyncio.Task[None] | None = None
        self._next_adoption = 0.0

    async def begin(self, records: list[ConsumerRecord]) -> None:
        started, process = time.monotonic(), self._processor.process
        # (1) Store the events in one transaction, and (2) score.
        output = await self._context.between_batches(process, records, self._lists.sender)
        # (3) Publish, while the next batch is stored and scored.
        await self._published()
        self._publishing = asyncio.create_task(self._publish(output, records, started))

    async def finish(self) -> None:
        await self._published()
        if time.monotonic() >= self._next_adoption:
            await self._lists.adopt_abandoned()
            self._next_adoption = time.monotonic() + _ADOPTION_SECONDS
        # (4) Republish what may have landed after a newer list, since compaction keeps the last.
        await self._lists.check(_CHECK_ROUNDS)
        if tallies := await self._context.between_batches(self._context.quality.take):
            await self._side_work.quality.send(tallies)

    def abandon(self) -> None:
        discard(self._publishing)

    def observe(self, partitions: int, lag: int) -> None:
        self._context.activity.partitions, self._context.activity.lag = partitions, lag
        metrics.PARTITIONS.set(partitions)
        metrics.LAG.set(lag)

    async def _current_lists(self, revisions: Mapping[str, int]) -> Lists:
        return await self._context.between_batches(self._processor.current_lists, revisions)

    async def _published(self) -> None:
        publishing, self._publishing = self._publishing, None
        if publishing:
            await publishing

    async def _publish(
        self, output: Output, records: Sequence[ConsumerRecord], started: float
    ) -> None:
        """Returns when Kafka has acknowledged all of it."""
        await self._lists.publish(output.lists)
        if letters := output.refused.dead_letters:
            await self._publisher.publish(self._topics.dead_letters, letters, shorten_dead_letter)
            metrics.DEAD_LETTERS.inc(len(letters))
        if skipped := output.refused.skipped:
            metrics.SKIPPED.inc(skipped.total())
            await self._side_work.skipped.send(skipped)
        if output.ignored_fields:
            await self._side_work.ignored.send(output.ignored_fields)
        if output.surface_events:
            await self._side_work.surfaces.send(output.surface_events)
        seconds = time.monotonic() - started
        waited_ms = latency_ms(records, seconds)
        summary = BatchSummary(len(records), len(output.lists.records), waited_ms, *output.lookups)
        self._context.activity.add(summary)
        metrics.LATENCY.observe(waited_ms / 1000)
        metrics.BATCH_SECONDS.observe(seconds)


def latency_ms(records: Sequence[ConsumerRecord], batch_seconds: float) -> float:
    """Returns the time since the oldest record that has one, or since the batch's start."""
    now_ms = wall_clock_ms()
    oldest_ms = min((each.timestamp for each in records if each.timestamp > 0), default=now_ms)
    return max(now_ms - oldest_ms, 1000 * batch_seconds)
