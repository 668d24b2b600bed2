"""The workers' backlog and their dead letters, as Kafka itself knows them."""

from typing import NamedTuple

import msgspec

from stream_app.kafka.clients import open_admin, open_client, open_consumer
from stream_app.kafka.metadata import describe
from stream_app.kafka.topics import Topics, is_compacted, worker_group
from stream_app.settings import Settings


class PartitionLag(msgspec.Struct):
    topic: str
    partition: int
    end: int
    lag: int


class Backlog(NamedTuple):
    partitions: list[PartitionLag]  # of the event topics that exist
    dead_letters: int  # that their topic still holds
    lists_are_compacted: bool | None


async def read_backlog(settings: Settings) -> Backlog:
    topics = Topics.of(settings)
    async with open_client(settings) as client:
        partitions = (await describe(client, [*topics.events, topics.dead_letters])).partitions()
        compacted = await is_compacted(client, topics.recommendations)
    if not partitions:
        return Backlog([], 0, compacted)
    async with open_admin(settings) as admin:
        committed = await admin.list_consumer_group_offsets(worker_group(settings))
    async with open_consumer(settings) as consumer:
        starts = await consumer.beginning_offsets(partitions)
        ends = await consumer.end_offsets(partitions)
    done = starts | {each: max(at.offset, starts.get(each, 0)) for each, at in committed.items()}
    lags = [
        PartitionLag(each.topic, each.partition, ends[each], max(0, ends[each] - done[each]))
        for each in partitions
    ]
    dead_letters = sum(each.lag for each in lags if each.topic == topics.dead_letters)
    return Backlog([each for each in lags if each.topic in topics.events], dead_letters, compacted)
