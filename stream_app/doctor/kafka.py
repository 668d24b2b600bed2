"""What the worker needs of Kafka, and whether it has it."""

import msgspec
from aiokafka.errors import KafkaError

from schemas.errors import StreamrecError
from stream_app.doctor.finding import Finding
from stream_app.failures import explain
from stream_app.kafka.clients import connected, new_admin, new_consumer
from stream_app.kafka.topics import (
    Topics,
    catalogue_group,
    cleanup_policies,
    partitions_of,
    worker_group,
)
from stream_app.settings import Settings


class Need(msgspec.Struct):
    resource: str
    name: str
    operations: list[str]  # of the worker
    for_commands: str = ""


def needs(settings: Settings) -> list[Need]:
    """Read and Write imply Describe."""
    topics, create = Topics.of(settings), ["Create"] if settings.create_topics else []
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
        Need(
            "topic", topics.recommendations, ["Write", "DescribeConfigs", *create], "Read for tail"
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
    async with connected(new_admin(settings), settings) as admin:
        way = " with ".join(
            filter(None, ["TLS" if kafka.uses_tls else "plain text", kafka.sasl_mechanism])
        )
        findings.append(Finding("Kafka", "ok", f"{settings.brokers}, over {way}"))
        partitions = await partitions_of(admin, topics.all)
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
        for name, policy in (await cleanup_policies(admin, [topics.recommendations])).items():
            if "compact" not in policy:
                detail = (
                    "not compacted, so quiet users' lists expire, and erased ones stay until then"
                )
                findings.append(Finding(f"topic {name}", "note", detail))
    for group in (worker_group(settings), catalogue_group(settings)) if partitions else ():
        async with connected(new_consumer(settings, group=group), settings) as consumer:
            await consumer.committed(partitions[0])
        findings.append(Finding(f"group {group}", "ok", "its offsets can be read"))
