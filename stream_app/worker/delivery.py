"""The delivery promise: an offset is committed only after its record's work is done.

Faust's own consumer cannot keep it: that acknowledges records which failed, or which it skipped
during a rebalance, and reads aborted transactions.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from itertools import chain
from typing import Protocol

from aiokafka import AIOKafkaConsumer, ConsumerRecord
from mode import Service

from stream_app.kafka.clients import connected, new_consumer
from stream_app.kafka.offsets import Offsets
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.topics import create_missing_topics
from stream_app.live.context import Context

_POLL_MS = 200
_COMMIT_SECONDS = 1.0
_PING_SECONDS = 2.0
_PROVEN_SECONDS = 4.0  # without a failure, after which an idle session counts as sound


class Work(Protocol):
    async def begin(self, records: list[ConsumerRecord]) -> None:
        """May return while publishing goes on."""

    async def finish(self, now: bool) -> bool:
        """Completes all that was begun. Unless it must do so `now`, it may decline."""

    def observe(self, partitions: int, lag: int) -> None:
        """Told after every poll."""


class Delivery(Service):
    """After any failure of Kafka or the database it waits, then rereads from the last commit."""

    mundane_level = "debug"

    def __init__(
        self,
        context: Context,
        part: str,
        group: str,
        topics: Sequence[str],
        new_work: Callable[[Publisher], Work],
        fetch_wait_ms: int | None = None,
    ) -> None:
        super().__init__()
        self._settings, self._health, self._part = context.settings, context.health, part
        self._new_work = new_work
        self._new_consumer = partial(
            new_consumer, context.settings, *topics, group=group, fetch_wait_ms=fetch_wait_ms
        )
        self.joined, self._draining, self._in_session = asyncio.Event(), False, asyncio.Lock()

    async def drain(self) -> None:
        """Finishes the batches in hand, commits and leaves the group."""
        self._draining = True
        async with self._in_session:
            pass

    @Service.task
    async def _deliver(self) -> None:
        await self._health.patiently(self._part, self._session)

    async def _session(self) -> None:
        settings = self._settings
        async with self._in_session, AsyncExitStack() as stack:
            if self._draining:
                return
            await create_missing_topics(settings)
            # The producer closes only once its records are through, so none overtakes a later one.
            publisher = await stack.enter_async_context(Publisher.open(settings))
            stack.callback(asyncio.create_task(self._watch(publisher)).cancel)
            consumer = await stack.enter_async_context(connected(self._new_consumer(), settings))
            self.joined.set()
            await self._consume(consumer, self._new_work(publisher))

    async def _consume(self, consumer: AIOKafkaConsumer, work: Work) -> None:
        offsets, started = Offsets(consumer), time.monotonic()
        committed, worked = started, False
        while not self._draining:
            batch = await consumer.getmany(
                timeout_ms=_POLL_MS, max_records=self._settings.batch_size
            )
            if batch:
                await work.begin(list(chain.from_iterable(batch.values())))
                offsets.advance(batch)
            worked, now = worked or bool(batch), time.monotonic()
            if (not batch or now > committed + _COMMIT_SECONDS) and await work.finish(not batch):
                await offsets.commit()
                committed = time.monotonic()
                if worked or now > started + _PROVEN_SECONDS:
                    self._health.recovered(self._part)
            work.observe(len(consumer.assignment()), offsets.lag())
        await work.finish(now=True)
        await offsets.commit()
        await offsets.flush()

    async def _watch(self, publisher: Publisher) -> None:
        """aiokafka waits for a broker that is gone without a word."""
        part = f"kafka for {self._part}"
        try:
            while True:
                await asyncio.sleep(_PING_SECONDS)
                if await publisher.reaches_kafka():
                    self._health.recovered(part)
                else:
                    self._health.failed(part, f"Kafka at {self._settings.brokers} does not answer")
        finally:
            self._health.recovered(part)
