"""A worker that kills itself between two steps of a batch: `faulty_worker.py MOMENT`."""

import asyncio
import os
import signal
import sys

from stream_app.cli.main import main
from stream_app.kafka.offsets import Offsets
from stream_app.live.histories import HistoryCache
from stream_app.worker.batch import BatchProcessor
from stream_app.worker.event_path import EventPath

# Each is the first call of the step that follows.
MOMENTS = {
    "before storing": (BatchProcessor, "process", 4),
    "before scoring": (HistoryCache, "follow", 4),
    "before publishing": (EventPath, "_publish", 4),
    "before checking": (BatchProcessor, "corrections", 1),
    "before committing": (Offsets, "_commit", 2),
}
COMMIT_FIRST = "commit first"


def die_at(owner, name, call):
    original, calls = getattr(owner, name), []

    def wrapped(*arguments):
        calls.append(1)
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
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
    die_at(*MOMENTS["before storing"])


if __name__ == "__main__":
    moment, sys.argv[1:] = sys.argv[1], ["worker"]
    commit_first() if moment == COMMIT_FIRST else die_at(*MOMENTS[moment])
    main()
