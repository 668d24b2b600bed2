"""The live state of an installation, and why nothing is being served if so."""

import asyncio
from collections.abc import Iterator

import msgspec
from aiokafka.errors import KafkaError

from schemas.errors import StreamrecError
from stream_app.kafka.lag import PartitionLag, read_backlog
from stream_app.kafka.topics import NOT_COMPACTED, Topics
from stream_app.process.failures import explain
from stream_app.settings import Settings
from stream_app.store.deployment import WorkerReport
from stream_app.store.lease import Run
from stream_app.store.name_counts import NameCount
from stream_app.store.plan import Plan
from stream_app.store.stores import Stores
from stream_app.store.surface_quality import SurfaceQuality

_KAFKA_SECONDS = 5


class Status(msgspec.Struct):
    active: Plan
    switching_to: Plan | None
    last_refusal: str | None
    workers: dict[str, WorkerReport]
    partitions: list[PartitionLag] | None  # None if Kafka did not answer
    trainer: Run | None  # the last
    problems: list[str]
    skipped: list[NameCount]
    ignored_fields: list[NameCount]
    surfaces: list[SurfaceQuality]
    dead_letters: int | None = None  # that their topic holds


def stored_status(stores: Stores) -> Status:
    """All that the database knows."""
    state, run = stores.deployments.current(), stores.lease.last_run()
    workers = {name: report for name, (_, report) in stores.deployments.live_workers().items()}
    switching_to = state.wanted if state.switching else None
    status = Status(
        state.active,
        switching_to,
        state.refusal,
        workers,
        None,
        run,
        [],
        stores.skipped.all(),
        stores.ignored.all(),
        stores.surface_quality.latest(),
    )
    consuming = [report for report in workers.values() if report.role == "worker"]
    if not consuming:
        status.problems.append("no worker is running: start `streamrec worker`")
    elif not any(report.partitions or report.problem for report in consuming):
        status.problems.append("no worker owns a partition of the events")
    status.problems += [f"{name}: {each.problem}" for name, each in workers.items() if each.problem]
    if state.active.version is None:
        status.problems.append(
            "no model is active, so lists are trending: `streamrec train --promote`"
        )
    return status


def full_status(settings: Settings, stores: Stores) -> Status:
    status = stored_status(stores)
    status.problems += _bundle_problems(stores, status.active)
    try:
        backlog = asyncio.run(asyncio.wait_for(read_backlog(settings), _KAFKA_SECONDS))
        status.partitions, status.dead_letters = backlog.partitions, backlog.dead_letters
        status.problems += _topic_problems(settings, backlog.partitions)
        if backlog.lists_are_compacted is False:
            topic = Topics.of(settings).recommendations
            status.problems.append(f"the topic {topic} is {NOT_COMPACTED}")
    except TimeoutError:
        status.problems.append(f"Kafka at {settings.brokers} did not answer in {_KAFKA_SECONDS} s")
    except (StreamrecError, KafkaError) as error:
        status.problems.append(explain(error) or "")
    return status


def _bundle_problems(stores: Stores, plan: Plan) -> Iterator[str]:
    """Running workers have their models in memory, so only the next to start would find out."""
    for version in plan.versions:
        try:
            stores.bundles.require_files(version)
        except StreamrecError as error:
            yield f"no new worker can load version {version}: {error}"


def _topic_problems(settings: Settings, partitions: list[PartitionLag]) -> Iterator[str]:
    for topic in Topics.of(settings).events:
        ends = [each.end for each in partitions if each.topic == topic]
        if not ends:
            yield f"the topic {topic} does not exist"
        elif not any(ends):
            yield f"no event has been sent to {topic}"
