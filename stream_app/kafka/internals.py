"""All that reaches behind aiokafka's public interface, which is why its version is pinned."""

# ruff: noqa: SLF001

from collections.abc import Collection
from typing import Any

import aiokafka.client
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.structs import OffsetAndMetadata


def _modest_metadata_request(topics: list[str] | None) -> MetadataRequest:
    """By itself aiokafka asks about every topic of the cluster until it uses one. It also lets the
    broker create the topics that it names, which makes them uncompacted."""
    return MetadataRequest(topics or [], allow_auto_topic_creation=False)


aiokafka.client.MetadataRequest = _modest_metadata_request


def connections_of(client: Any) -> AIOKafkaClient:
    """Returns the low-level client inside a producer, a consumer or an admin client."""
    return client.client if isinstance(client, AIOKafkaProducer) else client._client


def producer_identity(producer: AIOKafkaProducer) -> tuple[int, int]:
    """Returns the id and the epoch by which Kafka knows an idempotent producer."""
    return producer._txn_manager.producer_id, producer._txn_manager.producer_epoch


def assume_identity(producer: AIOKafkaProducer, producer_id: int, epoch: int) -> None:
    """Makes a producer that has not started yet go on from another, in a later epoch (KIP-360)."""
    producer._txn_manager.set_pid_and_epoch(producer_id, epoch)


async def committed_offsets(
    consumer: AIOKafkaConsumer, partitions: Collection[TopicPartition]
) -> dict[TopicPartition, OffsetAndMetadata]:
    """Returns them with their metadata, which the consumer's own method drops."""
    return dict(await consumer._coordinator.fetch_committed_offsets(partitions))


def assignment_of(consumer: AIOKafkaConsumer) -> Any:
    """Returns an object that is another after each rebalance, even with the same partitions."""
    return consumer._subscription.subscription.assignment


def positions(consumer: AIOKafkaConsumer) -> dict[TopicPartition, int]:
    """Returns those that are known. The consumer's own method waits for the others."""
    if (assignment := assignment_of(consumer)) is None:
        return {}
    states = {partition: assignment.state_value(partition) for partition in assignment.tps}
    return {each: state.position for each, state in states.items() if state.has_valid_position}
