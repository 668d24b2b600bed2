"""Erases users from the compacted topics."""

from collections.abc import Sequence

from stream_app.kafka.clients import connected, new_admin
from stream_app.kafka.publisher import Publisher, tombstone
from stream_app.kafka.topics import Topics, cleanup_policies
from stream_app.settings import Settings


async def publish_tombstones(settings: Settings, user_ids: Sequence[str]) -> list[str]:
    """Returns the topics. Every partition gets them, since another client may have placed a key."""
    topics = Topics.of(settings)
    async with connected(new_admin(settings), settings) as admin:
        policies = await cleanup_policies(admin, [topics.recommendations, topics.users])
    erased = [
        topic
        for topic, policy in policies.items()
        if "compact" in policy or topic == topics.recommendations
    ]
    async with Publisher.open(settings) as publisher:
        for topic in erased:
            await publisher.broadcast(topic, list(map(tombstone, user_ids)))
    return erased
