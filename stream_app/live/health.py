"""Whether a process is alive and ready, and how it waits out an outage."""

import random
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog
import tenacity

from stream_app.live import metrics
from stream_app.process.failures import explain, failed_service, is_outage

log = structlog.get_logger(__name__)

STUCK_SECONDS = 180
LOADING_SECONDS = 3600
_REMINDER_SECONDS = 60
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0


@dataclass
class _Outage:
    """One service's outage, which lasts until every part that it hit has recovered."""

    since: float
    logged: float
    causes: dict[str, str]  # by part


class Health:
    """Each part of a process, such as a timer or a consumer, succeeds and fails by itself."""

    def __init__(self, stuck_seconds: float = STUCK_SECONDS) -> None:
        self.started = False
        self.model_error: str | None = None
        self._stuck_seconds = stuck_seconds
        self._progressed = {"start-up": time.monotonic()}
        self._loading_since: float | None = None
        self._outages: dict[str, _Outage] = {}

    def progress(self, part: str) -> None:
        """From now on the process is alive only while this part keeps calling."""
        self._progressed.pop("start-up", None)
        self._progressed[part] = time.monotonic()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """A large model may take longer than anything else should, and a restart would not help."""
        self._loading_since = time.monotonic()
        try:
            yield
        finally:
            self._loading_since = None
            self._restart_clocks()

    def why_dead(self) -> str | None:
        """A restart fixes no outage, so time spent in one does not count."""
        now = time.monotonic()
        is_loading = self._loading_since and now < self._loading_since + LOADING_SECONDS
        if self._outages or (is_loading and not self.started):
            return None
        for part, moment in self._progressed.copy().items():
            if now - moment > self._stuck_seconds:
                return f"no progress in {part} for {now - moment:.0f} s"
        return None

    def why_not_ready(self) -> str | None:
        outages = list(self._outages.values())
        causes = dict.fromkeys(cause for each in outages for cause in list(each.causes.values()))
        starting = None if self.started else "starting"
        return self.why_dead() or "; ".join(causes) or self.model_error or starting

    def failed(self, part: str, error: BaseException) -> None:
        """Logs one line when a service's outage starts, and one a minute after that."""
        service, now = failed_service(error) or "other", time.monotonic()
        cause = explain(error) or repr(error)
        metrics.FAILURES.labels(part).inc()
        if (outage := self._outages.get(service)) is None:
            outage = self._outages[service] = _Outage(now, now, {})
            log.error("outage started", service=service, cause=cause)
        elif now >= outage.logged + _REMINDER_SECONDS:
            outage.logged, seconds = now, round(now - outage.since)
            log.error("outage goes on", service=service, seconds=seconds, cause=cause)
        outage.causes[part] = cause

    def recovered(self, part: str) -> None:
        for service, outage in list(self._outages.items()):
            if outage.causes.pop(part, None) and not outage.causes:
                del self._outages[service]
                self._restart_clocks()
                seconds = round(time.monotonic() - outage.since)
                log.info("outage ended", service=service, seconds=seconds)

    async def patiently[Result](
        self, part: str, attempt: Callable[[], Awaitable[Result]]
    ) -> Result:
        """Tries until it works, with pauses that grow with the outage. Our own faults raise."""

        def pause(state: tenacity.RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            assert error
            self.failed(part, error)
            since = min(each.since for each in self._outages.values() if part in each.causes)
            seconds = min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (time.monotonic() - since) / 4))
            return seconds * random.uniform(0.7, 1)

        async for trial in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(is_outage), wait=pause
        ):
            with trial:
                result = await attempt()
        self.recovered(part)
        return result

    def _restart_clocks(self) -> None:
        self._progressed = dict.fromkeys(self._progressed, time.monotonic())
