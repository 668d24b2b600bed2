"""Ends a session whose brokers or topics are gone. aiokafka would wait for them without a word."""

import asyncio
from collections.abc import Mapping

from stream_app.kafka.clients import open_client
from stream_app.kafka.metadata import Topic, describe
from stream_app.live.health import Health
from stream_app.process.failures import KafkaOutageError
from stream_app.settings import Settings

_PING_SECONDS = 2.0
_SHOWN_AFTER, _GIVEN_UP_AFTER = 2, 4  # unanswered pings in a row


async def watch_kafka(
    settings: Settings, topics: Mapping[str, Topic], health: Health, part: str
) -> None:
    """Never returns. The next session starts from the bootstrap list, and finds moved brokers."""
    unanswered = 0
    async with open_client(settings) as client:
        while True:
            await asyncio.sleep(_PING_SECONDS)
            try:
                current = (await describe(client, topics)).topics
            except KafkaOutageError as error:
                unanswered += 1
                if unanswered == _GIVEN_UP_AFTER:
                    raise
                if unanswered >= _SHOWN_AFTER:
                    health.failed(part, error)
                continue
            unanswered = 0
            health.recovered(part)
            for name, topic in topics.items():
                if name not in current:
                    raise KafkaOutageError(f"the topic {name} was deleted, or the ACLs now hide it")
                if topic.id and current[name].id not in (topic.id, None):
                    raise KafkaOutageError(f"the topic {name} was recreated")
