"""The delivery promise: an offset is committed only after its record's work is done.

Faust's own consumer cannot keep it: that acknowledges records which failed, or which it skipped
during a rebalance, and reads aborted transactions.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from aiokafka import ConsumerRecord

from stream_app.kafka.clients import open_consumer
from stream_app.kafka.metadata import Topic
from stream_app.kafka.offsets import Offsets
from stream_app.kafka.poller import Poller
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.topics import require_topics
from stream_app.live.context import Context
from stream_app.process.tasks import first_to_end
from stream_app.worker.kafka_watch import watch_kafka

_COMMIT_SECONDS = 1.0
_PROVEN_SECONDS = 2.0  # without a failure, after which an idle session counts as sound
_DRAIN_SECONDS = 15


class Work(Protocol):
    async def begin(self, records: list[ConsumerRecord]) -> None:
        """May return while publishing goes on."""

    async def finish(self) -> None:
        """Completes all that was begun."""

    def abandon(self) -> None:
        """Stops what goes on in the background."""

    def observe(self, partitions: int, lag: int) -> None:
        """Is told how things stand, at least once a second."""


@dataclass(frozen=True)
class Route:
    name: str
    group: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    new_work: Callable[[Publisher, Mapping[str, Topic]], Work]
    fetch_wait_ms: int | None = None


class Delivery:
    """After any failure of Kafka or the database it waits, then rereads from the last commit.

    Each attempt is a session with clients of its own, so that no state survives a failure.
    """

    def __init__(self, context: Context, route: Route) -> None:
        self._settings, self._health, self._route = context.settings, context.health, route
        self.joined = asyncio.Event()
        self._is_consuming = self._is_draining = False

    async def run(self) -> None:
        """When it is cancelled, it finishes the batches in hand, commits and leaves the group."""
        sessions = asyncio.create_task(self._health.patiently(self._route.name, self._session))
        try:
            await asyncio.shield(sessions)
        finally:
            self._is_draining = True
            if self._is_consuming:
                await asyncio.wait([sessions], timeout=_DRAIN_SECONDS)
            sessions.cancel()
            await asyncio.gather(sessions, return_exceptions=True)

    async def _session(self) -> None:
        route, settings = self._route, self._settings
        if self._is_draining:
            return
        topics = await require_topics(settings, [*route.inputs, *route.outputs])
        watch = watch_kafka(settings, topics, self._health, f"kafka for {route.name}")
        await first_to_end(self._join_and_consume(topics), watch)

    async def _join_and_consume(self, topics: Mapping[str, Topic]) -> None:
        route, settings = self._route, self._settings
        async with (
            Publisher.open(settings) as publisher,
            open_consumer(
                settings, *route.inputs, group=route.group, fetch_wait_ms=route.fetch_wait_ms
            ) as consumer,
        ):
            work, offsets = route.new_work(publisher, topics), Offsets(consumer, topics)
            self._is_consuming = True
            self.joined.set()
            try:
                await self._consume(Poller(consumer, settings), work, offsets)
            finally:
                self._is_consuming = False
                work.abandon()
                offsets.abandon()
                work.observe(0, offsets.lag())

    async def _consume(self, poller: Poller, work: Work, offsets: Offsets) -> None:
        started = committed = time.monotonic()
        has_worked = False  # since the last commit
        while not self._is_draining:
            records = await poller.poll()
            await offsets.check_assignment()
            if records:
                await work.begin(records)
                has_worked = True
            has_run_dry = has_worked and not records
            if has_run_dry or time.monotonic() > committed + _COMMIT_SECONDS:
                await work.finish()
                await offsets.commit()
                committed = time.monotonic()
                if has_worked or committed > started + _PROVEN_SECONDS:
                    self._health.recovered(self._route.name)
                has_worked = False
                self._health.progress(self._route.name)
            if not has_worked:
                work.observe(poller.partitions(), offsets.lag())
        await work.finish()
        await offsets.commit()
        await offsets.flush()
