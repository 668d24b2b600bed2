"""The worker and the trainer, each in a process that ends with its parent, however that ends."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

import structlog

from stream_app.process.failures import explain
from stream_app.process.logs import configure_logging
from stream_app.settings import Settings

log = structlog.get_logger(__name__)

_WAITING_SECONDS = 10  # between looks for enough events to train on


def run_child(job: Callable[[Settings], None], settings: Settings) -> None:
    configure_logging(settings.log_level)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to pass on
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        job(settings)
    except Exception as error:
        cause = explain(error)
        log.error("failed", part=job.__name__, cause=cause, exc_info=cause is None)
        sys.exit(1)


def worker(settings: Settings) -> None:
    from stream_app.live.lifecycle import run_until_signal
    from stream_app.worker.app import run_worker

    run_until_signal(run_worker(settings.model_copy(update={"http_port": 0})))


def trainer(settings: Settings) -> None:
    """Makes a first model as soon as there is enough to learn from, then keeps to the schedule."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # gives the lease back
    os.nice(10)  # lists come first
    from engine.config import configure
    from engine.training.pipeline import TooLittleDataError
    from engine.training.progress import silent
    from stream_app.live.health import Health
    from stream_app.operations.rollout import Rollout
    from stream_app.store.audit import process_name
    from stream_app.store.stores import Stores
    from stream_app.trainer.run import Trainer
    from stream_app.trainer.schedule import run_forever
    from stream_app.trainer.training import train_version

    stores, name, tried = Stores(settings), f"trainer {process_name()}", 0
    while stores.deployments.current().wanted.version is None:
        if (last := stores.events.last_arrival()) == tried:
            time.sleep(_WAITING_SECONDS)
            continue
        tried, config = (
            last,
            configure(settings.trainer.preset or "quick", settings.trainer.overrides),
        )
        try:
            log.info("training the first model")
            version = train_version(settings.home, stores, config, silent)
            Rollout(stores, actor=name).promote(version)
        except TooLittleDataError as cause:
            log.info("serving trending for now", cause=str(cause))
            time.sleep(_WAITING_SECONDS)
    run_forever(Trainer(settings, stores, name, silent), Health())


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)  # every step of the work survives a kill
