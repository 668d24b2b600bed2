"""What a long-running process does at its start and its end."""

import asyncio
import gc
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Literal

import structlog

from engine.runtime.choice import require
from stream_app.live.context import Context
from stream_app.live.follower import Follower
from stream_app.live.health import Health
from stream_app.settings import Settings
from stream_app.store.stores import Stores

log = structlog.get_logger(__name__)

_SWITCH_SECONDS = 0.001  # how long a busy thread keeps the others from Python's lock


async def until_signal(work: Coroutine[Any, Any, None]) -> None:
    """Returns after SIGTERM or SIGINT, and raises if the work fails."""
    task = asyncio.create_task(work)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task
    log.info("stopped")


@asynccontextmanager
async def following(
    settings: Settings, health: Health, role: Literal["worker", "api"]
) -> AsyncIterator[tuple[Context, Follower]]:
    """With the catalogue and the active model loaded."""
    require(settings.backend)
    sys.setswitchinterval(_SWITCH_SECONDS)
    stores = await health.patiently("database", partial(asyncio.to_thread, Stores, settings))
    context = Context(settings, stores, health)
    follower = Follower(context, role)
    log.info("starting", name=follower.name)
    try:
        await health.patiently("database", follower.catch_up)
        gc.freeze()  # or every full collection walks all that the libraries imported
        yield context, follower
    finally:
        await follower.leave()
