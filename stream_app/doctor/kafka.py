"""What the worker needs of Kafka, and whether it has it."""

import msgspec
from aiokafka.errors import KafkaError

from schemas.errors import StreamrecError
from stream_app.doctor.finding import Finding
from stream_app.kafka.clients import open_client, open_consumer
from stream_app.kafka.metadata import describe
from stream_app.kafka.topics import (
    NOT_COMPACTED,
    Topics,
    catalogue_group,
    is_compacted,
    worker_group,
)
from stream_app.process.failures import explain
from stream_app.settings import Settings


class Need(msgspec.Struct):
    resource: str
    name: str
    operations: list[str]  # of the worker
    for_commands: str = ""


def needs(settings: Settings) -> list[Need]:
    """Read and Write imply Describe."""
    topics, create = Topics.of(settings), ["Create"] if settings.create_topics else []
    read_back = ["Read"] if settings.republish.lists else []
    resent = "Write for send and dead-letters resend"
    return [
        *(
            Need("topic", name, ["Read", *create], resent)
            for name in (*topics.events, topics.items)
        ),
        Need(
            "topic",
            topics.users,
            ["Read", "DescribeConfigs", *create],
            f"{resent}, and for user forget if compacted",
        ),
        *(
            Need(
                "topic",
                name,
                ["Write", *read_back, "DescribeConfigs", *create],
                "" if read_back else "Read for tail",
            )
            for name in topics.lists
        ),
        Need("topic", topics.dead_letters, ["Write", *create], "Read for dead-letters"),
        *(
            Need("group", name, ["Read"])
            for name in (worker_group(settings), catalogue_group(settings))
        ),
    ]


async def check_kafka(settings: Settings) -> list[Finding]:
    findings: list[Finding] = []
    try:
        await _check(settings, findings)
    except (StreamrecError, KafkaError) as error:
        findings.append(Finding("Kafka", "problem", explain(error) or ""))
    return findings


async def _check(settings: Settings, findings: list[Finding]) -> None:
    topics, kafka = Topics.of(settings), settings.kafka
    async with open_client(settings) as client:
        way = " with ".join(
            filter(None, ["TLS" if kafka.uses_tls else "plain text", kafka.sasl_mechanism])
        )
        findings.append(Finding("Kafka", "ok", f"{settings.brokers}, over {way}"))
        partitions = (await describe(client, topics.all)).partitions()
        for name in topics.all:
            if count := sum(each.topic == name for each in partitions):
                findings.append(Finding(f"topic {name}", "ok", f"{count} partitions"))
            elif settings.create_topics:
                findings.append(
                    Finding(f"topic {name}", "note", "missing, so the worker will create it")
                )
            else:
                findings.append(
                    Finding(f"topic {name}", "problem", "missing, or hidden by the ACLs")
                )
        for name, holds_lists in topics.keyed_by_user.items():
            if not any(each.topic == name for each in partitions):
                continue
            compacted = await is_compacted(client, name)
            if compacted is None:
                findings.append(Finding(f"topic {name}", "problem", "its config cannot be read"))
            elif holds_lists and not compacted:
                findings.append(Finding(f"topic {name}", "note", NOT_COMPACTED))
    for group in (worker_group(settings), catalogue_group(settings)) if partitions else ():
        async with open_consumer(settings, group=group) as consumer:
            await consumer.committed(partitions[0])
        findings.append(Finding(f"group {group}", "ok", "its offsets can be read"))
