"""The demo's broker and worker."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import confluent_kafka

from schemas.errors import StreamrecError
from stream_app.kafka.topics import Topics
from stream_app.settings import Settings


@contextmanager
def embedded_broker(home: Path) -> Iterator[Settings]:
    """librdkafka's in-process broker on loopback, and settings that ignore the user's own."""
    host = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = host.list_topics(timeout=10).brokers.values()
    # It answers an empty fetch only after the whole wait, and makes a topic when asked about it.
    settings = Settings(
        home=home,
        brokers=f"{broker.host}:{broker.port}",
        create_topics=False,
        fetch_wait_ms=5,
        http_port=0,
    )
    for topic in Topics.of(settings).all:
        host.list_topics(topic, timeout=10)
    yield settings
    del host  # the broker lives as long as this client


class WorkerProcess:
    """`streamrec worker` itself, in a process of its own."""

    def __init__(self, settings: Settings) -> None:
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith("STREAMREC_")
        }
        for name in settings.model_fields_set:
            environment[f"STREAMREC_{name.upper()}"] = str(getattr(settings, name))
        self._log = settings.home / "worker.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "stream_app", "worker"],
                env=environment,
                cwd=settings.home,
                stdout=log,
                stderr=log,
            )

    def check(self) -> None:
        if self._process.poll() is not None:
            last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise StreamrecError(f"the demo's worker stopped: {last_words}")

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
