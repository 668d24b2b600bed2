"""Reads dead letters back, and sends their records again."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress

import msgspec

from schemas.dead_letter import DeadLetter
from schemas.errors import InvalidRecordError
from schemas.fields import wall_clock_ms
from schemas.mapping import SkippedError
from stream_app.kafka.clients import connected, new_admin, new_consumer, new_producer
from stream_app.kafka.decoding import Decoder
from stream_app.kafka.topics import Topics, partitions_of
from stream_app.settings import Settings


async def stored_letters(settings: Settings) -> AsyncGenerator[DeadLetter, None]:
    """Up to the present end of the topic. One that was published twice comes once."""
    async with connected(new_admin(settings), settings) as admin:
        partitions = await partitions_of(admin, [Topics.of(settings).dead_letters])
    seen: set[tuple[str, int, int, int | None]] = set()
    async with connected(new_consumer(settings), settings) as consumer:
        consumer.assign(partitions)
        for partition, end in (
            await consumer.end_offsets(partitions) if partitions else {}
        ).items():
            while await consumer.position(partition) < end:
                for record in (await consumer.getmany(partition, timeout_ms=500)).get(
                    partition, ()
                ):
                    with suppress(msgspec.DecodeError, UnicodeDecodeError):  # not one of ours
                        letter = msgspec.json.decode(record.value or b"", type=DeadLetter)
                        place = (letter.topic, letter.partition, letter.offset, letter.timestamp)
                        if place not in seen:
                            seen.add(place)
                            yield letter


async def resend(settings: Settings, letters: Iterable[DeadLetter], dry_run: bool) -> Counter[str]:
    """With their first keys and times, so that sending an event twice stores it once."""
    decoder, topics, outcomes = Decoder(settings), Topics.of(settings), Counter[str]()
    async with connected(new_producer(settings), settings) as producer:
        acks = []
        for letter in letters:
            outcomes[obstacle := _obstacle(letter, decoder, topics) or "sent"] += 1
            if obstacle == "sent" and not dry_run:
                key = letter.key.encode() if letter.key else None
                sent = producer.send(letter.topic, letter.value, key, timestamp_ms=letter.timestamp)
                acks.append(await sent)
        await asyncio.gather(*acks)
    return outcomes


def _obstacle(letter: DeadLetter, decoder: Decoder, topics: Topics) -> str | None:
    if letter.truncated:
        return "too long to have been kept whole"
    try:
        if letter.topic in topics.events:
            decoder.event(letter.topic, letter.value, letter.timestamp, wall_clock_ms())
        elif letter.topic in (topics.items, topics.users):
            (decoder.item if letter.topic == topics.items else decoder.user)(letter.value)
        else:
            return "from a topic that is no longer read"
    except InvalidRecordError:
        return "still invalid"
    except SkippedError:
        return "skipped by the mapping"
    return None
