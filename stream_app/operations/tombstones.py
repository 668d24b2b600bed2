"""Erases forgotten users from the topics of every namespace that uses this database."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from aiokafka.errors import TopicAuthorizationFailedError

from stream_app.kafka.clients import open_client
from stream_app.kafka.metadata import describe
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.records import tombstone
from stream_app.kafka.topics import Topics, is_compacted
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from stream_app.store.tombstones import Due
from stream_app.store.unchecked import NO_PRODUCER, Sender

# An id is not kept for ever on behalf of a namespace that may have been retired with its ACLs.
_DENIED_FOR_MS = 7 * 86_400_000


class Published(NamedTuple):
    topics: list[str]
    left: list[str]  # the topics that a process with other credentials or brokers must do


async def publish_tombstones(settings: Settings, stores: Stores, due: Sequence[Due]) -> Published:
    """Every partition gets them, since another client may have placed a key."""
    known = await asyncio.to_thread(stores.tombstones.topics)
    holds_lists = Topics.of(settings).keyed_by_user | known
    async with open_client(settings) as client:
        existing, denied = await describe(client, holds_lists)
        if not existing:  # these are not the workers' brokers
            return Published([], sorted(known))
        needed = [
            topic
            for topic in existing
            if holds_lists[topic] or await is_compacted(client, topic) is not False
        ]
    published = []
    for topic in needed:
        user_ids = [each.user_id for each in due if topic not in each.published_to]
        try:
            await _erase(settings, stores, topic, user_ids, holds_lists[topic])
            published.append(topic)
        except TopicAuthorizationFailedError:
            denied.add(topic)

    changed = []
    for each in due:
        done = holds_lists.keys() - (denied if each.age_ms < _DENIED_FOR_MS else set())
        if not each.published_to.issuperset(done):
            changed.append(each._replace(published_to=each.published_to | done))
    await asyncio.to_thread(stores.tombstones.record, changed, known)
    return Published(sorted(published), sorted(denied & known.keys()))


async def _erase(
    settings: Settings, stores: Stores, topic: str, user_ids: list[str], holds_lists: bool
) -> None:
    if not holds_lists:  # a tombstone would also clear the new profile of one who has come back
        profiles = await asyncio.to_thread(stores.catalogue.users, user_ids)
        user_ids = sorted(set(user_ids) - {each.user_id for each in profiles})
    if not user_ids:
        return
    async with Publisher.open(settings) as publisher:
        await publisher.broadcast(topic, list(map(tombstone, user_ids)))
    if (
        holds_lists
    ):  # one who has come back has just lost their new list, so a worker makes it again
        revisions = await asyncio.to_thread(stores.events.revisions, user_ids)
        returned = [user_id for user_id in user_ids if revisions[user_id]]
        await asyncio.to_thread(stores.unchecked.note, Sender("", topic, NO_PRODUCER, 0), returned)
