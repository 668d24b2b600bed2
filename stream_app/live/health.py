"""Whether a process is alive and ready, and how it waits out an outage."""

import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog
import tenacity

from stream_app.failures import explain, is_outage
from stream_app.live import metrics

log = structlog.get_logger(__name__)

Result = TypeVar("Result")
STUCK_SECONDS = 180
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0


class Health:
    def __init__(self) -> None:
        self.started = False
        self.model_error: str | None = None
        self._progressed = time.monotonic()
        self._outages: dict[str, tuple[float, str]] = {}  # since when, and the latest cause

    def progress(self) -> None:
        self._progressed = time.monotonic()

    def why_dead(self) -> str | None:
        """A restart mends no outage, so time spent in one does not count."""
        idle = time.monotonic() - self._progressed
        return (
            f"no progress for {idle:.0f} s" if idle > STUCK_SECONDS and not self._outages else None
        )

    def why_not_ready(self) -> str | None:
        outage = next((cause for _, cause in self._outages.values()), None)
        return (
            self.why_dead() or outage or self.model_error or (None if self.started else "starting")
        )

    def failed(self, part: str, cause: str) -> None:
        since, earlier = self._outages.get(part, (time.monotonic(), None))
        self._outages[part] = (since, cause)
        metrics.FAILURES.labels(part).inc()
        if cause != earlier:
            log.error("waiting out a failure", part=part, cause=cause)

    def recovered(self, part: str) -> None:
        if self._outages.pop(part, None):
            self.progress()
            log.info("recovered", part=part)

    async def patiently(self, part: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
        """Tries until it works, with pauses that grow with the outage. Our own faults raise."""

        def pause(state: tenacity.RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            assert error
            self.failed(part, explain(error) or repr(error))
            lasted = time.monotonic() - self._outages[part][0]
            return min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, lasted / 2)) * random.uniform(0.7, 1)

        async for trial in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(is_outage), wait=pause
        ):
            with trial:
                result = await attempt()
        self.recovered(part)
        return result
