"""Reads dead letters back, and sends their records again."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing, suppress

import msgspec
from aiokafka import ConsumerRecord

from schemas.dead_letter import DeadLetter
from schemas.errors import InvalidRecordError
from schemas.fields import wall_clock_ms
from schemas.mapping import SkippedError
from stream_app.kafka.clients import open_producer
from stream_app.kafka.decoding import Decoder
from stream_app.kafka.reading import stored_records
from stream_app.kafka.topics import Topics
from stream_app.settings import Settings

_FIRST_PLACE = "streamrec-first-place"  # a header
_BYTES_AT_ONCE = 64 * 1024


async def stored_letters(settings: Settings) -> AsyncGenerator[DeadLetter]:
    """Up to the present end of the topic. One that was published twice comes once."""
    seen: set[tuple[str, int, int, int | None]] = set()
    async with aclosing(stored_records(settings, Topics.of(settings).dead_letters)) as pages:
        async for records in pages:
            for record in records:
                with suppress(msgspec.DecodeError, UnicodeDecodeError):  # not one of ours
                    letter = msgspec.json.decode(record.value or b"", type=DeadLetter)
                    place = (letter.topic, letter.partition, letter.offset, letter.timestamp)
                    if place not in seen:
                        seen.add(place)
                        yield letter


async def resend(settings: Settings, letters: Iterable[DeadLetter], dry_run: bool) -> Counter[str]:
    """With their first keys and times, so that sending an event twice stores it once."""
    decoder, topics, outcomes = Decoder(settings), Topics.of(settings), Counter[str]()
    acks, waiting_bytes = [], 0
    async with open_producer(settings) as producer:
        for letter in letters:
            outcomes[obstacle := _obstacle(letter, decoder, topics) or "sent"] += 1
            if obstacle == "sent" and not dry_run:
                key = letter.key.encode() if letter.key else None
                headers = [(_FIRST_PLACE, f"{letter.partition}:{letter.offset}".encode())]
                sent = producer.send(
                    letter.topic, letter.value, key, timestamp_ms=letter.timestamp, headers=headers
                )
                acks.append(await sent)
                waiting_bytes += len(letter.value) + len(key or b"")
                if waiting_bytes > _BYTES_AT_ONCE:
                    await asyncio.gather(*acks)
                    acks, waiting_bytes = [], 0
        await asyncio.gather(*acks)
    return outcomes


def first_place(record: ConsumerRecord) -> tuple[int, int]:
    """Returns a record's partition and offset or, if it was sent again, those that it first had."""
    for name, value in record.headers:
        if name == _FIRST_PLACE and (place := re.fullmatch(rb"(\d{1,9}):(\d{1,18})", value or b"")):
            return int(place[1]), int(place[2])
    return record.partition, record.offset


def _obstacle(letter: DeadLetter, decoder: Decoder, topics: Topics) -> str | None:
    if letter.truncated:
        return "too long to have been kept whole"
    outcomes: Sequence[object]
    if letter.topic in topics.events:
        outcomes = decoder.events(letter.topic, letter.value, letter.timestamp, wall_clock_ms())
    elif letter.topic in (topics.items, topics.users):
        decode = decoder.items if letter.topic == topics.items else decoder.users
        outcomes = decode(None, letter.value)
    else:
        return "from a topic that is no longer read"
    if any(isinstance(each, InvalidRecordError) for each in outcomes):
        return "still invalid"
    if all(isinstance(each, SkippedError) for each in outcomes):
        return "skipped by the mapping"
    return None
