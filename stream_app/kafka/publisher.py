"""Sends whole batches, which is several times cheaper than a call for each record."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError
from confluent_kafka import murmur2

from stream_app.kafka import internals
from stream_app.kafka.clients import ANSWER_SECONDS, MAX_REQUEST_BYTES, open_producer
from stream_app.kafka.records import Record, Shorten
from stream_app.kafka.size_limits import RECORD_OVERHEAD, SizeLimit, note_refusal, size_limit
from stream_app.process.failures import KafkaOutageError
from stream_app.settings import Settings

_PARTITION_OVERHEAD = 128  # bytes in a request
_Request = Mapping[int, list[Record]]  # one batch for each partition


class Publisher:
    """After any failure it must be closed, since Kafka then refuses its sequence numbers."""

    def __init__(self, producer: AIOKafkaProducer, compression: str) -> None:
        self._producer, self._compression = producer, compression
        self._limits: dict[str, SizeLimit] = {}
        self.identity = internals.producer_identity(producer)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, settings: Settings, identity: tuple[int, int] | None = None
    ) -> AsyncIterator[Publisher]:
        async with open_producer(settings, identity) as producer:
            yield cls(producer, settings.kafka.compression)

    async def publish(
        self, topic: str, records: Sequence[Record], shorten: Shorten | None = None
    ) -> int:
        """Returns how many records were shortened, once the broker has acknowledged them all."""
        if not records:
            return 0
        limit, shortened = await self._limit(topic), 0
        partitions, placed, room = len(await self._producer.partitions_for(topic)), [], limit.room
        for record in records:
            key, value = record
            if shorten and value and len(key) + len(value) + RECORD_OVERHEAD > room:
                record = limit.fitted(record, shorten)
                shortened += record[1] != value
            placed.append((murmur2(key, partitions), record))  # as Java's client does
        await self._send(topic, placed, limit)
        return shortened

    async def broadcast(self, topic: str, records: Sequence[Record]) -> None:
        """Publishes each record to every partition."""
        partitions = await self._producer.partitions_for(topic)
        placed = ((partition, record) for record in records for partition in partitions)
        await self._send(topic, placed, await self._limit(topic))

    async def _limit(self, topic: str) -> SizeLimit:
        if topic not in self._limits or self._limits[topic].valid_until < time.monotonic():
            self._limits[topic] = await size_limit(self._producer.client, topic, self._compression)
        return self._limits[topic]

    async def _send(
        self, topic: str, placed: Iterable[tuple[int, Record]], limit: SizeLimit
    ) -> None:
        """One request at a time, since aiokafka puts all that is waiting into the next."""
        for request, largest in _requests(placed, limit.room):
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    await self._send_request(topic, request)
            except TimeoutError:
                raise KafkaOutageError(
                    f"Kafka has acknowledged no records for {topic} in {ANSWER_SECONDS} s"
                ) from None
            except MessageSizeTooLargeError:
                if limit.is_guess:
                    note_refusal(topic, largest)
                raise KafkaOutageError(
                    f"Kafka refused {largest:,} bytes for {topic} (MessageSizeTooLarge): "
                    "check the topic's max.message.bytes"
                ) from None

    async def _send_request(self, topic: str, request: _Request) -> None:
        acks = []
        for partition, records in request.items():
            batch = self._producer.create_batch()
            for key, value in records:
                appended = batch.append(key=key, value=value, timestamp=None)
                assert appended is not None, "a batch has room for a whole request"
            acks.append(await self._producer.send_batch(batch, topic, partition=partition))
        for ack in acks[1:]:  # only the first failure is raised, and asyncio would log the others
            ack.add_done_callback(lambda done: done.cancelled() or done.exception())
        for ack in acks:
            await ack


def _requests(placed: Iterable[tuple[int, Record]], room: int) -> Iterator[tuple[_Request, int]]:
    """Groups records in their order, and gives the bytes of each request's largest batch.

    A record that is larger than the room in a batch goes alone.
    """
    request: dict[int, list[Record]] = {}
    sizes: dict[int, int] = {}
    total = 0
    for partition, record in placed:
        size = len(record[0]) + len(record[1] or b"") + RECORD_OVERHEAD
        batch_size = sizes.get(partition, 0) + size
        if request and (batch_size > room or total + size > MAX_REQUEST_BYTES):
            yield request, max(sizes.values())
            request, sizes, total, batch_size = {}, {}, 0, size
        if partition not in request:
            request[partition] = []
            total += _PARTITION_OVERHEAD
        request[partition].append(record)
        sizes[partition] = batch_size
        total += size
    if request:
        yield request, max(sizes.values())
