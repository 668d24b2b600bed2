from collections.abc import Iterable
from dataclasses import dataclass

from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from schemas.errors import StreamrecError
from stream_app.kafka.clients import connected, new_admin
from stream_app.settings import Settings

_BROKER_DEFAULT = -1


@dataclass(frozen=True)
class Topics:
    events: tuple[str, ...]
    items: str
    users: str
    recommendations: str
    dead_letters: str

    @classmethod
    def of(cls, settings: Settings) -> "Topics":
        namespace = settings.namespace
        topics = cls(
            tuple(dict.fromkeys(settings.events_topics or [f"{namespace}.events"])),
            settings.items_topic or f"{namespace}.items",
            settings.users_topic or f"{namespace}.users",
            settings.recommendations_topic or f"{namespace}.recommendations",
            settings.dead_letters_topic or f"{namespace}.dead-letters",
        )
        for name in topics.all:
            if topics.all.count(name) > 1:
                raise StreamrecError(f"the topic {name} is set for two purposes")
        return topics

    @property
    def all(self) -> list[str]:
        return [*self.events, self.items, self.users, self.recommendations, self.dead_letters]


def worker_group(settings: Settings) -> str:
    return f"{settings.namespace}.worker"


def catalogue_group(settings: Settings) -> str:
    return f"{settings.namespace}.catalogue"


async def partitions_of(admin: AIOKafkaAdminClient, topics: Iterable[str]) -> list[TopicPartition]:
    """Of those that exist."""
    existing = list(set(topics).intersection(await admin.list_topics()))
    described = await admin.describe_topics(existing) if existing else []
    return sorted(
        TopicPartition(topic["topic"], each["partition"])
        for topic in described
        for each in topic["partitions"]
    )


async def cleanup_policies(admin: AIOKafkaAdminClient, topics: Iterable[str]) -> dict[str, str]:
    """Of those that exist."""
    existing = sorted(set(topics).intersection(await admin.list_topics()))
    wanted = [
        ConfigResource(ConfigResourceType.TOPIC, name, {"cleanup.policy": None})
        for name in existing
    ]
    policies = {}
    for response in await admin.describe_configs(wanted) if wanted else ():
        for code, _, _, name, entries in response.resources:
            if code:
                raise errors.for_code(code)(f"reading the config of {name}")
            policies[name] = entries[0][1]
    return policies


async def create_missing_topics(settings: Settings) -> None:
    if not settings.create_topics:
        return
    topics = Topics.of(settings)
    async with connected(new_admin(settings), settings) as admin:
        existing = await admin.list_topics()
        missing = [
            _new_topic(name, settings.partitions, compacted=name == topics.recommendations)
            for name in topics.all
            if name not in existing
        ]
        # The client raises nothing when the broker refuses.
        refusals = (await admin.create_topics(missing)).topic_errors if missing else []
    for name, code, *details in refusals:
        error = errors.for_code(code)
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            cause = next(filter(None, details), error.__name__)
            raise StreamrecError(f"Kafka refused to create the topic {name}: {cause}")


def _new_topic(name: str, partitions: int, compacted: bool) -> NewTopic:
    topic = NewTopic(
        name, partitions, 1, topic_configs={"cleanup.policy": "compact"} if compacted else {}
    )
    topic.replication_factor = _BROKER_DEFAULT  # the constructor does not admit it
    return topic
