"""The Faust app, and the process around it."""

import asyncio
import gc
import signal
from contextlib import AsyncExitStack, suppress
from tempfile import TemporaryDirectory

import faust
import structlog

from schemas.errors import StreamrecError
from stream_app.kafka.clients import HEARTBEAT_SECONDS, SESSION_TIMEOUT_SECONDS, brokers
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.topics import create_missing_topics
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from stream_app.web.probes import serve_probes
from stream_app.worker.agents import add_agents
from stream_app.worker.context import Health, WorkerContext
from stream_app.worker.event_path import EventPath
from stream_app.worker.follower import Follower

log = structlog.get_logger(__name__)

_START_SECONDS = 120  # Faust can miss a fatal group error, and then waits forever
_STOP_SECONDS = 25


async def run_worker(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT, and raises if any part fails."""
    serving = asyncio.create_task(_serve(settings))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving
    log.info("stopped")


async def _serve(settings: Settings) -> None:
    health = Health()
    async with AsyncExitStack() as stack:
        port = await stack.enter_async_context(
            serve_probes(settings, health.why_dead, health.why_not_ready)
        )
        stores = await asyncio.to_thread(Stores, settings)
        await create_missing_topics(settings)
        publisher = await stack.enter_async_context(Publisher.open(settings))
        context = WorkerContext(settings, stores, publisher, health)
        follower, event_path = Follower(context), EventPath(context)
        log.info("starting", worker=follower.name, http_port=port, brokers=settings.brokers)
        stack.push_async_callback(follower.leave)
        await follower.report()
        await follower.follow_plan()
        gc.freeze()  # or every full collection walks all that the libraries imported

        app = _faust_app(context, follower, stack.enter_context(TemporaryDirectory()))
        stack.push_async_callback(_stop, app, event_path)
        try:
            async with asyncio.timeout(_START_SECONDS):
                await app.start()
        except TimeoutError:
            raise StreamrecError(
                f"could not join the group {app.conf.id} in {_START_SECONDS} s"
            ) from None
        await app.add_runtime_dependency(event_path)
        await app.wait_until_stopped()
        raise (
            app.crash_reason or event_path.crash_reason or StreamrecError("Faust stopped by itself")
        )


def _faust_app(context: WorkerContext, follower: Follower, scratch_folder: str) -> faust.App:
    settings = context.settings
    app = faust.App(
        f"{settings.namespace}.catalogue",
        broker=[f"kafka://{address}" for address in brokers(settings)],
        datadir=scratch_folder,
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        consumer_auto_offset_reset="earliest",
        broker_session_timeout=SESSION_TIMEOUT_SECONDS,
        broker_heartbeat_interval=HEARTBEAT_SECONDS,
        broker_commit_interval=1.0,
        stream_wait_empty=False,  # an unacknowledged record is simply read again
    )
    add_agents(app, context)
    for timer, seconds in follower.timers().items():
        app.timer(seconds, name=timer.__name__, max_drift_correction=0)(timer)
    return app


async def _stop(app: faust.App, event_path: EventPath) -> None:
    try:
        async with asyncio.timeout(_STOP_SECONDS):
            await event_path.drain()
            await app.stop()
    except TimeoutError:
        log.warning("gave up on a clean stop; the uncommitted records will be read again")
