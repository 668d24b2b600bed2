import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import lru_cache

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import murmur2

from schemas.dead_letter import DeadLetter, Refused
from schemas.recommendation import Recommendation
from stream_app.kafka.clients import connected, new_producer
from stream_app.settings import Settings

Record = tuple[bytes, bytes | None]  # key and value; none for a tombstone

_PING_SECONDS = 5
_encode = msgspec.json.Encoder().encode


def record(key: str, message: object) -> Record:
    return key.encode(), _encode(message)


def list_record(recommendation: Recommendation) -> Record:
    return record(recommendation.user_id, recommendation)


def tombstone(user_id: str) -> Record:
    return user_id.encode(), None


def dead_letter_record(refused: Refused, cause: Exception) -> Record:
    return record(
        f"{refused.topic}:{refused.partition}:{refused.offset}", DeadLetter.of(refused, cause)
    )


@lru_cache(maxsize=1 << 16)
def _hash(key: bytes) -> int:
    """As Java's client partitions."""
    return int(murmur2(key)) & 0x7FFFFFFF


def forget_keys() -> None:
    """An erased user's id must not stay in memory."""
    _hash.cache_clear()


class Publisher:
    """Sends whole batches, which is several times cheaper than a call for each record."""

    def __init__(self, producer: AIOKafkaProducer) -> None:
        self._producer = producer

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator["Publisher"]:
        async with connected(new_producer(settings), settings) as producer:
            yield cls(producer)

    async def publish(self, topic: str, records: Iterable[Record]) -> None:
        """Returns when the broker has acknowledged every record, or raises."""
        if not (records := list(records)):
            return
        partitions = len(await self._producer.partitions_for(topic))
        by_partition = defaultdict(list)
        for each in records:
            by_partition[_hash(each[0]) % partitions].append(each)
        await self._send(topic, by_partition)

    async def broadcast(self, topic: str, records: list[Record]) -> None:
        if records:
            await self._send(
                topic, dict.fromkeys(await self._producer.partitions_for(topic), records)
            )

    async def reaches_kafka(self) -> bool:
        with suppress(TimeoutError):
            return bool(
                await asyncio.wait_for(self._producer.client.force_metadata_update(), _PING_SECONDS)
            )
        return False

    async def _send(self, topic: str, by_partition: Mapping[int, list[Record]]) -> None:
        acks = []
        for partition, own in by_partition.items():
            batch = self._producer.create_batch()
            for key, value in own:
                # An empty batch takes a record of any size.
                while batch.append(key=key, value=value, timestamp=None) is None:
                    acks.append(await self._producer.send_batch(batch, topic, partition=partition))
                    batch = self._producer.create_batch()
            acks.append(await self._producer.send_batch(batch, topic, partition=partition))
        await asyncio.gather(*acks)
