"""Asks the brokers about named topics, without creating any."""

import asyncio
import random
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    TaggedFields,
)

from stream_app.process.failures import KafkaOutageError

_BROKER_SECONDS = 3
_METADATA = 3  # the request's key in Kafka's protocol
_Text, _Numbers = CompactString("utf-8"), CompactArray(Int32)
_TOPIC_ID = (("id_high", Int64), ("id_low", Int64))
_TAGS = ("tags", TaggedFields)


class _ResponseV10(Response):  # type: ignore[misc]
    """The first version with topic ids. aiokafka's own end at version 5."""

    API_KEY, API_VERSION = _METADATA, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "brokers",
            CompactArray(("id", Int32), ("host", _Text), ("port", Int32), ("rack", _Text), _TAGS),
        ),
        ("cluster_id", _Text),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                ("error_code", Int16),
                ("topic", _Text),
                *_TOPIC_ID,
                ("is_internal", Boolean),
                (
                    "partitions",
                    CompactArray(
                        ("error_code", Int16),
                        *((name, Int32) for name in ("partition", "leader", "leader_epoch")),
                        *((name, _Numbers) for name in ("replicas", "in_sync", "offline")),
                        _TAGS,
                    ),
                ),
                ("topic_operations", Int32),
                _TAGS,
            ),
        ),
        ("cluster_operations", Int32),
        _TAGS,
    )


class _RequestV10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = _METADATA, 10, True, _ResponseV10
    SCHEMA = Schema(
        ("topics", CompactArray(*_TOPIC_ID, ("topic", _Text), _TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("with_cluster_operations", Boolean),
        ("with_topic_operations", Boolean),
        _TAGS,
    )


class _TopicsRequest(Request[MetadataRequest_v4 | _RequestV10]):  # type: ignore[misc]
    API_KEY = _METADATA

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def build(self, version: Any) -> Any:
        if version is _RequestV10:
            return version([(0, 0, name, {}) for name in self._names], False, False, False, {})
        return version(self._names, False)


class Topic(NamedTuple):
    id: str | None  # a recreated topic has another; brokers before Kafka 2.8 give none
    partitions: int


class Described(NamedTuple):
    topics: dict[str, Topic]  # those that exist
    hidden: set[str]  # the ACLs do not let us know whether these do

    def partitions(self) -> list[TopicPartition]:
        return [
            TopicPartition(name, number)
            for name, topic in sorted(self.topics.items())
            for number in range(topic.partitions)
        ]


async def describe(client: AIOKafkaClient, names: Iterable[str]) -> Described:
    described = Described({}, set())
    for topic in (await _ask_any_broker(client, _TopicsRequest(list(names)))).to_object()["topics"]:
        error = errors.for_code(topic["error_code"])
        if error is errors.TopicAuthorizationFailedError:
            described.hidden.add(topic["topic"])
        elif error is errors.NoError:
            halves = [topic.get(half, 0) % 2**64 for half, _ in _TOPIC_ID]
            topic_id = "{:016x}{:016x}".format(*halves) if any(halves) else None
            described.topics[topic["topic"]] = Topic(topic_id, len(topic["partitions"]))
        elif error is not errors.UnknownTopicOrPartitionError:
            raise error(f"describing the topic {topic['topic']}")
    return described


async def topic_config(client: AIOKafkaClient, topic: str, *keys: str) -> dict[str, str] | None:
    """Returns None if the broker will not tell."""
    request = DescribeConfigsRequest([(ConfigResourceType.TOPIC, topic, list(keys))])
    try:
        ((code, *_, entries),) = (await _ask_any_broker(client, request)).resources
    except errors.IncompatibleBrokerVersion:
        return None
    return None if code else {key: value for key, value, *_ in entries}


async def _ask_any_broker(client: AIOKafkaClient, request: Any) -> Any:
    brokers = list(client.cluster.brokers())
    for broker in random.sample(brokers, len(brokers)):
        unreachable = (errors.KafkaConnectionError, errors.NodeNotReadyError, TimeoutError)
        with suppress(*unreachable, errors.RequestTimedOutError):
            async with asyncio.timeout(_BROKER_SECONDS):
                return await client.send(broker.nodeId, request)
    addresses = ", ".join(sorted(f"{broker.host}:{broker.port}" for broker in brokers))
    raise KafkaOutageError(f"Kafka does not answer at {addresses}")
