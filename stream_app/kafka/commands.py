"""Kafka for the commands `send` and `tail`."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence

from aiokafka import ConsumerRecord

from stream_app.kafka.clients import open_consumer
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.records import Record
from stream_app.kafka.topics import require_topics
from stream_app.settings import Settings

_MAX_BATCH = 5000
_BATCHES_PER_SECOND = 100


async def send(
    settings: Settings,
    topic: str,
    records: Sequence[Record],
    rate: float | None,
    progress: Callable[[float], None],
) -> None:
    """At most `rate` records a second."""
    await require_topics(settings, [topic])
    size = min(_MAX_BATCH, max(1, int(rate / _BATCHES_PER_SECOND))) if rate else _MAX_BATCH
    async with Publisher.open(settings) as publisher:
        started = time.monotonic()
        for start in range(0, len(records), size):
            if rate:
                await asyncio.sleep(started + start / rate - time.monotonic())
            await publisher.publish(topic, records[start : start + size])
            progress(min(1, (start + size) / len(records)))


async def follow(
    settings: Settings, topic: str, from_start: bool
) -> AsyncGenerator[ConsumerRecord]:
    await require_topics(settings, [topic])
    start = "earliest" if from_start else "latest"
    async with open_consumer(settings, topic, start=start) as consumer:
        async for record in consumer:
            yield record
