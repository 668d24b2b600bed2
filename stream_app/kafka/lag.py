"""The workers' backlog, as Kafka itself knows it."""

import msgspec
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from stream_app.kafka.clients import connected, connection_options, new_consumer
from stream_app.kafka.topics import Topics, worker_group
from stream_app.settings import Settings


class PartitionLag(msgspec.Struct):
    topic: str
    partition: int
    end: int
    lag: int


async def partition_lags(settings: Settings) -> list[PartitionLag]:
    """Of the event topics that exist."""
    async with connected(AIOKafkaAdminClient(**connection_options(settings)), settings) as admin:
        names = [name for name in await admin.list_topics() if name in Topics.of(settings).events]
        if not names:
            return []
        partitions = sorted(
            TopicPartition(topic["topic"], each["partition"])
            for topic in await admin.describe_topics(names)
            for each in topic["partitions"]
        )
        committed = await admin.list_consumer_group_offsets(worker_group(settings))
    async with connected(new_consumer(settings), settings) as consumer:
        starts = await consumer.beginning_offsets(partitions)
        ends = await consumer.end_offsets(partitions)
    done = starts | {each: max(at.offset, starts.get(each, 0)) for each, at in committed.items()}
    return [
        PartitionLag(each.topic, each.partition, ends[each], max(0, ends[each] - done[each]))
        for each in partitions
    ]
