"""Finds the users whose published list holds certain items."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import aclosing

import msgspec
from aiokafka import ConsumerRecord

from stream_app.kafka.reading import stored_records
from stream_app.settings import Settings


class _Listed(msgspec.Struct, gc=False):
    item_id: str


class _List(msgspec.Struct, gc=False):
    """The part of a recommendation that matters here, which is quicker to decode."""

    user_id: str
    items: list[_Listed]
    queue: list[_Listed] = []


_DECODER = msgspec.json.Decoder(_List)


async def users_offered(
    settings: Settings, topic: str, is_wanted: Callable[[str], bool], lists: int
) -> list[str]:
    """Looks through so many of the latest lists, and returns the latest user first."""
    found: dict[tuple[int, bytes], tuple[int, str]] = {}  # by partition and key

    def note(records: Iterable[ConsumerRecord]) -> None:
        for record in records:
            found.pop(place := (record.partition, record.key), None)
            try:
                own = _DECODER.decode(record.value or b"")
            except msgspec.DecodeError, UnicodeDecodeError:  # a tombstone, or not one of ours
                continue
            if any(is_wanted(each.item_id) for each in own.items + own.queue):
                found[place] = record.timestamp, own.user_id

    async with aclosing(stored_records(settings, topic, lists)) as pages:
        async for records in pages:
            await asyncio.to_thread(note, records)
    return list(dict.fromkeys(user_id for _, user_id in sorted(found.values(), reverse=True)))
