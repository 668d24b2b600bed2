"""A worker that kills itself between two steps of a batch: `faulty_worker.py MOMENT`."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from stream_app.cli.main import main
from stream_app.kafka.offsets import Offsets
from stream_app.kafka.publisher import Publisher
from stream_app.live.histories import HistoryCache
from stream_app.live.list_publisher import ListPublisher
from stream_app.worker.batch import BatchProcessor
from stream_app.worker.catalogue_path import CataloguePath
from stream_app.worker.event_path import EventPath
from tests.support.servers import wait_until

# Each is the first call of the step that follows.
MOMENTS = {
    "before storing": (BatchProcessor, "process", 4),
    "before scoring": (HistoryCache, "apply", 4),
    "before publishing": (EventPath, "_publish", 4),
    "before checking": (ListPublisher, "_keep_moved", 1),
    "before committing": (Offsets, "_commit", 2),
}
COMMIT_FIRST, LATE_LISTS, LATE_RECORDS = "commit first", "late lists", "late records"


def signal_at(owner, name, call, number=signal.SIGKILL):
    original, calls = getattr(owner, name), []

    def wrapped(*arguments):
        calls.append(1)
        if len(calls) == call:
            os.kill(os.getpid(), number)
        return original(*arguments)

    setattr(owner, name, wrapped)


def commit_first():
    """The bug that the suite exists to catch."""
    from aiokafka import AIOKafkaConsumer

    original = AIOKafkaConsumer.getmany

    async def getmany(consumer, **options):
        if batch := await original(consumer, **options):
            await asyncio.shield(consumer.commit())
        return batch

    AIOKafkaConsumer.getmany = getmany
    signal_at(*MOMENTS["before storing"])


def late_lists():
    """Pauses before it sends its first lists, and dies once Kafka has taken or refused them."""
    original = Publisher._send  # noqa: SLF001

    async def send(publisher, topic, *arguments):
        if not topic.endswith("recommendations"):
            return await original(publisher, topic, *arguments)
        os.kill(os.getpid(), signal.SIGSTOP)
        try:
            await original(publisher, topic, *arguments)
        finally:
            os.kill(os.getpid(), signal.SIGKILL)

    Publisher._send = send  # noqa: SLF001


def late_records():
    """Pauses with its first item or user records in hand."""
    signal_at(CataloguePath, "begin", 1, signal.SIGSTOP)


def wait_until_paused(process):
    stat = Path(f"/proc/{process.pid}/stat")
    wait_until(lambda: stat.read_text().rpartition(")")[2].split()[0] == "T", "the pause", 120)


if __name__ == "__main__":
    moment, sys.argv[1:] = sys.argv[1], ["worker"]
    special = {COMMIT_FIRST: commit_first, LATE_LISTS: late_lists, LATE_RECORDS: late_records}
    special[moment]() if moment in special else signal_at(*MOMENTS[moment])
    main()
