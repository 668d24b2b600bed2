"""What a long-running process does at its start and its end."""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import structlog

from engine.loops import load_all
from engine.runtime.choice import require
from stream_app.live.context import Context
from stream_app.live.database_watch import watch_database
from stream_app.live.follower import Follower
from stream_app.live.health import Health
from stream_app.live.timers import run_timers
from stream_app.process.tasks import cancel_all, first_to_end
from stream_app.settings import Settings
from stream_app.store.stores import Stores

log = structlog.get_logger(__name__)

_SWITCH_SECONDS = 0.001  # how long a busy thread keeps the others from Python's lock
# More than a batch makes, since those make no cycles, and a full collection walks every history.
_OBJECTS_BETWEEN_COLLECTIONS = 30_000
_STOP_SECONDS = 25  # from a signal to the exit, whatever happens
_EXIT_SECONDS = 2  # for threads, once the work is over


def run_until_signal(work: Coroutine[Any, Any, None]) -> None:
    """Returns after SIGTERM or SIGINT, and raises if the work fails."""
    # The runner is never closed, since that would wait for threads that wait for the database.
    runner, status = asyncio.Runner(), 1
    try:
        runner.run(_until_signal(work))
        status = 0
        log.info("stopped")
    finally:
        _exit_after(_EXIT_SECONDS, status)


async def _until_signal(work: Coroutine[Any, Any, None]) -> None:
    signalled = asyncio.Event()

    async def wait_for_signal() -> None:
        await signalled.wait()
        _exit_after(_STOP_SECONDS, 0)

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    try:
        await first_to_end(work, wait_for_signal())
    finally:
        await cancel_all(asyncio.all_tasks() - {asyncio.current_task()})  # libraries leave some


def _exit_after(seconds: float, status: int) -> None:
    """Nothing is lost by it, since every step of the work survives a kill."""
    timer = threading.Timer(seconds, os._exit, [status])
    timer.daemon = True
    timer.start()


async def run_following(
    settings: Settings,
    health: Health,
    role: Literal["worker", "api"],
    work: Callable[[Context], Coroutine[Any, Any, None]],
) -> None:
    """Loads the catalogue and the active model, and keeps them current while the work runs."""
    require(settings.backend)
    sys.setswitchinterval(_SWITCH_SECONDS)
    open_stores = partial(asyncio.to_thread, Stores, settings, create=True)
    context = Context(settings, await health.patiently("database", open_stores), health)
    follower = Follower(context, role)
    log.info("starting", name=context.name)

    async def follow_and_work() -> None:
        with health.loading():
            await asyncio.to_thread(load_all)
            await health.patiently("catch_up", follower.catch_up)
        gc.freeze()  # or every full collection walks all that the libraries imported
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        await first_to_end(work(context), run_timers(health, follower.timers()))

    try:
        await first_to_end(follow_and_work(), watch_database(context.stores.database, health))
    finally:
        with suppress(TimeoutError):  # then its row expires
            await asyncio.wait_for(follower.leave(), _EXIT_SECONDS)
