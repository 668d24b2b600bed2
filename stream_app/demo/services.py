"""The demo's worker."""

import os
import subprocess
import sys

from schemas.errors import StreamrecError
from stream_app.settings import Settings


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
