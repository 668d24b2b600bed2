"""When the trainer runs. The last run is in the database, so a restart changes nothing."""

import time
from datetime import UTC, datetime

import structlog
from cronsim import CronSim

from stream_app.live.health import Health
from stream_app.process.failures import explain, is_database_failure
from stream_app.settings.sections import TrainerSettings
from stream_app.store.lease import Run
from stream_app.trainer.run import Trainer

log = structlog.get_logger(__name__)

PART = "trainer"
_POLL_SECONDS = 5.0
_PAUSE_AFTER_FAILURE_SECONDS = 5.0


def next_start(options: TrainerSettings, last: Run | None, idle_since: float) -> float:
    """In epoch seconds. A killed run is made up for at once, and so is a missed one."""
    if last and last.outcome == "interrupted":
        return 0
    started = last.started_ms / 1000 if last else None
    if options.cron:
        after = datetime.fromtimestamp(started or idle_since, UTC)
        return next(CronSim(options.cron, after)).timestamp()
    return started + options.interval.total_seconds() if started else 0


def run_forever(trainer: Trainer, health: Health) -> None:
    """A failed run is logged, and the schedule goes on."""
    since, announced = time.time(), None
    while True:
        health.progress(PART)
        try:
            last = trainer.stores.lease.last_run()
            health.recovered(PART)
            start = next_start(trainer.settings.trainer, last, since)
            if (wait := start - time.time()) > 0 and start != announced:
                announced = start
                log.info("waiting", until=datetime.fromtimestamp(start, UTC).isoformat())
            if wait > 0 or (last and last.outcome == "running"):
                time.sleep(min(wait, _POLL_SECONDS) if wait > 0 else _POLL_SECONDS)
            else:
                log.info("run", **trainer.run()._asdict())
        except Exception as error:
            if is_database_failure(error):
                health.failed(PART, error)
            else:
                cause = explain(error)
                log.error("run failed", cause=cause, exc_info=cause is None)
            time.sleep(_PAUSE_AFTER_FAILURE_SECONDS)
