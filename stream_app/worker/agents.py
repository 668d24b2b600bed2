"""The Faust agents that keep items and user profiles current."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

import faust
from mode import CrashingSupervisor

from schemas.catalogue import Item, User, decode_item, decode_user
from schemas.dead_letter import DeadLetter
from schemas.errors import InvalidRecordError
from schemas.fields import parse_key
from stream_app.kafka.publisher import dead_letter_record
from stream_app.worker import metrics
from stream_app.worker.context import WorkerContext

Entity = TypeVar("Entity", Item, User)

_BATCH = 1000
_WAIT_SECONDS = 0.2


def add_agents(app: faust.App, context: WorkerContext) -> None:
    """A tombstone makes an item unavailable, and clears a user's attributes."""
    topics, store = context.topics, context.stores.catalogue

    def add(
        kind: str,
        topic: str,
        decode: Callable[[bytes | None], Entity],
        deleted: Callable[[str], Entity],
        upsert: Callable[[list[Entity]], int],
    ) -> None:
        async def apply(stream: Any) -> None:
            # Faust's usual iteration acknowledges a record even if handling it failed.
            async for events in stream.noack_take(_BATCH, within=_WAIT_SECONDS):
                entities, dead_letters = [], []
                for message in (event.message for event in events):
                    try:
                        tombstone = message.value is None and message.key
                        entities.append(
                            deleted(parse_key(message.key)) if tombstone else decode(message.value)
                        )
                    except InvalidRecordError as cause:
                        letter = DeadLetter.of(
                            topic, message.partition, message.offset, message.value, cause
                        )
                        dead_letters.append(dead_letter_record(letter))
                await asyncio.to_thread(upsert, entities)
                await context.publish_dead_letters(dead_letters)
                metrics.CATALOGUE.labels(kind).inc(len(entities))
                for event in events:
                    await stream.ack(event)

        channel = app.topic(topic, key_serializer="raw", value_serializer="raw", allow_empty=True)
        app.agent(channel, name=kind, supervisor_strategy=CrashingSupervisor)(apply)

    add(
        "items",
        topics.items,
        decode_item,
        lambda id_: Item(id_, available=False),
        store.upsert_items,
    )
    add("users", topics.users, decode_user, User, store.upsert_users)
