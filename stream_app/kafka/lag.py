"""The workers' backlog, as Kafka itself knows it."""

import msgspec

from stream_app.kafka.clients import connected, new_admin, new_consumer
from stream_app.kafka.topics import Topics, partitions_of, worker_group
from stream_app.settings import Settings


class PartitionLag(msgspec.Struct):
    topic: str
    partition: int
    end: int
    lag: int


async def partition_lags(settings: Settings) -> list[PartitionLag]:
    """Of the event topics that exist."""
    async with connected(new_admin(settings), settings) as admin:
        if not (partitions := await partitions_of(admin, Topics.of(settings).events)):
            return []
        committed = await admin.list_consumer_group_offsets(worker_group(settings))
    async with connected(new_consumer(settings), settings) as consumer:
        starts = await consumer.beginning_offsets(partitions)
        ends = await consumer.end_offsets(partitions)
    done = starts | {each: max(at.offset, starts.get(each, 0)) for each, at in committed.items()}
    return [
        PartitionLag(each.topic, each.partition, ends[each], max(0, ends[each] - done[each]))
        for each in partitions
    ]
