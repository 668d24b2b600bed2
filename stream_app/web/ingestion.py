"""`serve --ingest`: takes records over HTTP, and passes them on to Kafka."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any, Literal, NamedTuple

import msgspec

from schemas.catalogue import User
from schemas.errors import InvalidRecordError, StreamrecError
from schemas.event import Event
from schemas.fields import wall_clock_ms
from schemas.mapping import SkippedError
from stream_app.kafka.decoding import Decoder
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.records import Record, item_record, record
from stream_app.kafka.topics import Topics, require_topics
from stream_app.live.context import Context
from stream_app.live.quality import events_by_surface
from stream_app.process.failures import OutageError
from stream_app.web.openapi import Accepted

Kind = Literal["events", "items", "users"]

MAX_BODY_BYTES = 8 << 20
MAX_RECORDS = 10_000
_MAX_WAITING_BYTES = 128 << 20
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])


class _Waiting(NamedTuple):
    topic: str
    records: list[Record]
    sent: asyncio.Future[None]


class Ingestion:
    def __init__(self, context: Context, broker_forgets: bool) -> None:
        """A broker that keeps nothing on disk is only told what the database already has."""
        self._settings, self._stores = context.settings, context.stores
        self._recommender, self._broker_forgets = context.recommender, broker_forgets
        self._decoder, self._topics = Decoder(context.settings), Topics.of(context.settings)
        self._decoding = asyncio.Lock()
        self._queue = asyncio.Queue[_Waiting]()
        self._waiting_bytes = 0

    async def accept(self, kind: Kind, body: bytes) -> Accepted:
        """Returns once the records are safe. If one is invalid, none is taken."""
        if self._waiting_bytes + len(body) > _MAX_WAITING_BYTES:
            raise OutageError("too many records are waiting for Kafka")
        self._waiting_bytes += len(body)
        try:
            async with self._decoding:
                messages, skipped = await asyncio.to_thread(self._decoded, kind, body)
            if self._broker_forgets:
                await asyncio.to_thread(self._store, kind, messages)
            if messages and (kind == "events" or not self._broker_forgets):
                topic = self._topics.events[0] if kind == "events" else getattr(self._topics, kind)
                waiting = _Waiting(topic, list(map(_record_of, messages)), asyncio.Future())
                self._queue.put_nowait(waiting)
                await waiting.sent
        finally:
            self._waiting_bytes -= len(body)
        return Accepted(len(messages), skipped)

    async def run(self) -> None:
        """Sends all that is waiting at once. After a failure it goes on with a new producer."""
        while True:
            batch = await self._next_batch()
            try:
                async with AsyncExitStack() as stack:
                    topics = self._topics
                    await require_topics(
                        self._settings, [topics.events[0], topics.items, topics.users]
                    )
                    publisher = await stack.enter_async_context(Publisher.open(self._settings))
                    while True:
                        await self._publish(publisher, batch)
                        batch = await self._next_batch()
            except Exception as error:  # each caller gets it, and may send the same again
                for waiting in batch:
                    if not waiting.sent.done():
                        waiting.sent.set_exception(error)

    async def _next_batch(self) -> list[_Waiting]:
        """Leaves out the requests that have timed out, or whose client has left."""
        batch = [await self._queue.get()]
        batch += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
        return [waiting for waiting in batch if not waiting.sent.done()]

    async def _publish(self, publisher: Publisher, batch: Sequence[_Waiting]) -> None:
        for topic in {waiting.topic for waiting in batch}:
            own = [waiting for waiting in batch if waiting.topic == topic]
            await publisher.publish(topic, [each for waiting in own for each in waiting.records])
            for waiting in own:
                if not waiting.sent.done():
                    waiting.sent.set_result(None)

    def _decoded(self, kind: Kind, body: bytes) -> tuple[list[Any], int]:
        """Returns the messages, and how many records the mapping skipped."""
        is_array, now_ms = body.lstrip().startswith(b"["), wall_clock_ms()
        messages, skipped = [], Counter[str]()
        for place, value in enumerate(_elements(body) if is_array else [body.strip()]):
            for outcome in self._outcomes(kind, value, now_ms):
                if isinstance(outcome, StreamrecError):
                    raise InvalidRecordError(
                        f"{kind}[{place}]: {outcome}" if is_array else str(outcome)
                    )
                if isinstance(outcome, SkippedError):
                    skipped[str(outcome)] += 1
                else:
                    messages.append(outcome)
        if skipped:
            self._stores.skipped.add(skipped)
        if ignored := self._decoder.take_ignored() + self._decoder.take_ignored_in_catalogue():
            self._stores.ignored.add(ignored)
        return messages, skipped.total()

    def _outcomes(self, kind: Kind, value: bytes, now_ms: int) -> Sequence[object]:
        if kind == "events":
            return self._decoder.events(self._topics.events[0], value, now_ms, now_ms)
        return (
            self._decoder.items(None, value)
            if kind == "items"
            else self._decoder.users(None, value)
        )

    def _store(self, kind: Kind, messages: list[Any]) -> None:
        if kind == "events":
            stored = self._stores.events.append(messages).stored
            if by_surface := events_by_surface(
                stored, self._recommender
            ):  # the worker sees repeats
                self._stores.surface_quality.add(by_surface)
        elif kind == "items":
            self._stores.catalogue.upsert_items(messages)
        else:
            self._stores.catalogue.upsert_users(messages)


def _elements(body: bytes) -> list[bytes]:
    try:
        elements = _ARRAY.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRecordError(f"the body is not a JSON array of records: {error}") from None
    if len(elements) > MAX_RECORDS:
        raise InvalidRecordError(f"a request takes at most {MAX_RECORDS:,} records")
    return list(map(bytes, elements))


def _record_of(message: Any) -> Record:
    """An event is sent with its time, so that the worker stores exactly what was checked here."""
    if isinstance(message, Event):
        return record(message.user_id, message.to_message())
    if isinstance(message, User):
        return record(message.user_id, message.to_fields())
    return item_record(message)
