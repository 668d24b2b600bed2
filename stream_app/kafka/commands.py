"""Kafka for the commands: `send`, `tail` and `recommend --publish`."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager

from aiokafka import ConsumerRecord

from stream_app.kafka.clients import connected, new_consumer
from stream_app.kafka.publisher import Publisher, Record
from stream_app.kafka.topics import Topics, create_missing_topics
from stream_app.settings import Settings
from stream_app.store.stores import Stores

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
    await create_missing_topics(settings)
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
) -> AsyncGenerator[ConsumerRecord, None]:
    await create_missing_topics(settings)
    client = new_consumer(settings, topic, start="earliest" if from_start else "latest")
    async with connected(client, settings) as consumer:
        async for record in consumer:
            yield record


@contextmanager
def list_publisher(
    settings: Settings, stores: Stores
) -> Iterator[Callable[[Sequence[Record]], None]]:
    """A blocking function that publishes lists."""
    topic, stack = Topics.of(settings).recommendations, AsyncExitStack()
    with asyncio.Runner() as runner:
        runner.run(create_missing_topics(settings))
        publisher = runner.run(stack.enter_async_context(Publisher.open(settings)))
        try:
            stores.note_kafka_use(topic)
            yield lambda records: runner.run(publisher.publish(topic, records))
        finally:
            runner.run(stack.aclose())
