"""The Faust agents that keep items and user profiles current."""

import asyncio
from collections.abc import AsyncIterable, Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import faust
from aiokafka import ConsumerRecord
from mode import CrashingSupervisor

from schemas.catalogue import Item, User
from schemas.errors import InvalidRecordError
from schemas.fields import parse_key
from stream_app.kafka.decoding import Decoder
from stream_app.kafka.publisher import Publisher, Record, dead_letter_record
from stream_app.kafka.topics import Topics
from stream_app.live import metrics
from stream_app.live.context import Context

Entity = TypeVar("Entity", Item, User)


class _Job(NamedTuple):
    records: list[ConsumerRecord]
    dead_letters: asyncio.Future[list[Record]]  # set once the others are stored


class CatalogueAgents:
    """A tombstone makes an item unavailable, and clears a user's attributes."""

    def __init__(self, app: faust.App, context: Context, decoder: Decoder) -> None:
        self._store, self._decoder = context.stores.catalogue, decoder
        self.topics = Topics.of(context.settings)
        self.channels = {
            self.topics.items: _agent(app, "items", self._upsert_items),
            self.topics.users: _agent(app, "users", self._upsert_users),
        }

    def _upsert_items(self, records: list[ConsumerRecord], dead_letters: list[Record]) -> None:
        decoded = _decoded(
            records, self._decoder.item, lambda id_: Item(id_, available=False), dead_letters
        )
        self._store.upsert_items(item for item, _ in decoded)

    def _upsert_users(self, records: list[ConsumerRecord], dead_letters: list[Record]) -> None:
        decoded = list(_decoded(records, self._decoder.user, User, dead_letters))
        times = {user.user_id: timestamp for user, timestamp in decoded}
        self._store.upsert_users((user for user, _ in decoded), times)


class CatalogueWork:
    """Hands each topic's records to its agent, and waits for them to be stored."""

    def __init__(self, agents: CatalogueAgents, publisher: Publisher) -> None:
        self._agents, self._publisher = agents, publisher

    async def begin(self, records: list[ConsumerRecord]) -> None:
        for topic, channel in self._agents.channels.items():
            if own := [record for record in records if record.topic == topic]:
                await channel.put(job := _Job(own, asyncio.Future()))
                await self._publisher.publish(
                    self._agents.topics.dead_letters, await job.dead_letters
                )
                metrics.DEAD_LETTERS.inc(len(job.dead_letters.result()))

    async def finish(self, now: bool) -> bool:
        return True

    def observe(self, partitions: int, lag: int) -> None:
        metrics.CATALOGUE_LAG.set(lag)


def _agent(
    app: faust.App, kind: str, upsert: Callable[[list[ConsumerRecord], list[Record]], None]
) -> Any:
    async def apply(jobs: AsyncIterable[_Job]) -> None:
        async for records, done in jobs:
            dead_letters: list[Record] = []
            try:
                await asyncio.to_thread(upsert, records, dead_letters)
            except Exception as error:  # the delivery decides whether to wait or to exit
                done.set_exception(error)
            else:
                done.set_result(dead_letters)
                metrics.CATALOGUE.labels(kind).inc(len(records) - len(dead_letters))

    channel = app.channel()
    app.agent(channel, name=kind, supervisor_strategy=CrashingSupervisor)(apply)
    return channel


def _decoded(
    records: list[ConsumerRecord],
    decode: Callable[[bytes | None], Entity],
    deleted: Callable[[str], Entity],
    dead_letters: list[Record],
) -> Iterator[tuple[Entity, int]]:
    for record in records:
        try:
            is_tombstone = record.value is None and record.key
            yield (
                deleted(parse_key(record.key)) if is_tombstone else decode(record.value),
                record.timestamp,
            )
        except InvalidRecordError as cause:
            dead_letters.append(dead_letter_record(record, cause))
