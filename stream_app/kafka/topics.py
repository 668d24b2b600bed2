"""The topics and groups that the settings name, and the creation of missing topics."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass

from aiokafka import AIOKafkaClient, errors
from aiokafka.admin import NewTopic

from schemas.errors import StreamrecError
from schemas.recommendation import DEFAULT_SURFACE
from stream_app.kafka.clients import open_admin, open_client
from stream_app.kafka.metadata import Topic, describe, topic_config
from stream_app.process.failures import KafkaOutageError
from stream_app.settings import Settings

NOT_COMPACTED = "not compacted, so quiet users' lists expire, and erased ones stay until then"
_BROKER_DEFAULT = -1
_CREATION_POLLS, _POLL_SECONDS = 50, 0.1


@dataclass(frozen=True)
class Topics:
    events: tuple[str, ...]
    items: str
    users: str
    recommendations: str
    dead_letters: str
    surfaces: tuple[str, ...]  # that are published, the default one first

    @classmethod
    def of(cls, settings: Settings) -> Topics:
        namespace = settings.namespace
        topics = cls(
            tuple(dict.fromkeys(settings.events_topics or [f"{namespace}.events"])),
            settings.items_topic or f"{namespace}.items",
            settings.users_topic or f"{namespace}.users",
            settings.recommendations_topic or f"{namespace}.recommendations",
            settings.dead_letters_topic or f"{namespace}.dead-letters",
            tuple(settings.published_surfaces),
        )
        for name in topics.all:
            if topics.all.count(name) > 1:
                raise StreamrecError(f"the topic {name} is set for two purposes")
        return topics

    @property
    def all(self) -> list[str]:
        return [*self.events, self.items, self.users, *self.lists, self.dead_letters]

    @property
    def lists(self) -> list[str]:
        return list(map(self.of_surface, self.surfaces))

    def of_surface(self, surface: str) -> str:
        suffix = "" if surface == DEFAULT_SURFACE else f".{surface}"
        return self.recommendations + suffix

    @property
    def keyed_by_user(self) -> dict[str, bool]:
        """Those that an erasure reaches, and whether each holds lists or else profiles."""
        return dict.fromkeys(self.lists, True) | {self.users: False}


def worker_group(settings: Settings) -> str:
    return f"{settings.namespace}.worker"


def catalogue_group(settings: Settings) -> str:
    return f"{settings.namespace}.catalogue"


async def is_compacted(client: AIOKafkaClient, topic: str) -> bool | None:
    """Returns None if the broker will not tell."""
    config = await topic_config(client, topic, "cleanup.policy")
    return "compact" in config["cleanup.policy"] if config else None


async def require_topics(settings: Settings, needed: Collection[str]) -> dict[str, Topic]:
    """Creates all missing topics if the settings allow it, and describes the needed ones."""
    wanted = Topics.of(settings).all if settings.create_topics else needed
    async with open_client(settings) as client:
        existing = (await describe(client, wanted)).topics
        if settings.create_topics and (missing := [e for e in wanted if e not in existing]):
            await _create(settings, missing)
            for _ in range(_CREATION_POLLS):  # the other brokers learn of them a moment later
                existing = (await describe(client, wanted)).topics
                if len(existing) == len(wanted):
                    break
                await asyncio.sleep(_POLL_SECONDS)
    for name in needed:
        if name not in existing:
            raise KafkaOutageError(f"the topic {name} does not exist, or the ACLs hide it")
    return {name: existing[name] for name in needed}


async def _create(settings: Settings, names: list[str]) -> None:
    lists = Topics.of(settings).lists
    new = [_new_topic(name, settings.partitions, compacted=name in lists) for name in names]
    async with open_admin(settings) as admin:
        # The client raises nothing when the broker refuses.
        refusals = (await admin.create_topics(new)).topic_errors
    for name, code, *details in refusals:
        error = errors.for_code(code)
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            cause = next(filter(None, details), error.__name__)
            raise KafkaOutageError(f"Kafka refused to create the topic {name}: {cause}")


def _new_topic(name: str, partitions: int, compacted: bool) -> NewTopic:
    topic = NewTopic(
        name, partitions, 1, topic_configs={"cleanup.policy": "compact"} if compacted else {}
    )
    topic.replication_factor = _BROKER_DEFAULT  # the constructor does not admit it
    return topic
