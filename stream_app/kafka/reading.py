"""Reads what a topic holds now, outside any consumer group."""

from collections.abc import AsyncGenerator

from aiokafka import ConsumerRecord

from stream_app.kafka.clients import open_client, open_consumer
from stream_app.kafka.metadata import describe
from stream_app.settings import Settings

_RECORDS_AT_ONCE = 1000


async def stored_records(
    settings: Settings, topic: str, latest: int | None = None
) -> AsyncGenerator[list[ConsumerRecord]]:
    """Yields each partition's records in order, up to its present end.

    With `latest`, each partition gives only its equal share of that many, from its end.
    """
    async with open_client(settings) as client:
        partitions = (await describe(client, [topic])).partitions()
    if not partitions:
        return
    async with open_consumer(settings) as consumer:
        consumer.assign(partitions)
        starts = await consumer.beginning_offsets(partitions)
        ends = await consumer.end_offsets(partitions)
        if latest:
            share = max(1, latest // len(partitions))
            starts = {each: max(starts[each], ends[each] - share) for each in partitions}
        for partition in partitions:
            consumer.assign([partition])
            consumer.seek(partition, starts[partition])
            while await consumer.position(partition) < ends[partition]:
                fetched = await consumer.getmany(timeout_ms=500, max_records=_RECORDS_AT_ONCE)
                yield fetched.get(partition, [])
