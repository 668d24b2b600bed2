"""The Faust app, which supervises the deliveries and runs the agents and the timers."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from tempfile import TemporaryDirectory

import faust
import structlog
from faust.app.base import BootStrategy

from schemas.errors import StreamrecError
from stream_app.kafka.decoding import Decoder
from stream_app.kafka.offsets import place_new_group, start_time
from stream_app.kafka.topics import Topics, catalogue_group, create_missing_topics, worker_group
from stream_app.live.context import Context
from stream_app.live.follower import Timers
from stream_app.live.health import Health
from stream_app.live.process import following
from stream_app.settings import Settings
from stream_app.web.probes import probe_routes, serving
from stream_app.worker.agents import CatalogueAgents, CatalogueWork
from stream_app.worker.batch import BatchProcessor
from stream_app.worker.chores import Chores
from stream_app.worker.delivery import Delivery
from stream_app.worker.event_path import EventPath

log = structlog.get_logger(__name__)

_STOP_SECONDS = 20
_CATALOGUE_FETCH_WAIT_MS = 500


class _WithoutOwnClients(BootStrategy):
    enable_kafka = enable_web = False


async def run_worker(settings: Settings) -> None:
    health, decoder = Health(), Decoder(settings)
    start_time(settings.start_from)  # a mistake in it shows at once
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(serving(settings, probe_routes(health)))
        context, follower = await stack.enter_async_context(following(settings, health, "worker"))
        await health.patiently("kafka", partial(_prepare_kafka, context))

        app = faust.App(settings.namespace, datadir=stack.enter_context(TemporaryDirectory()))
        app.boot_strategy = _WithoutOwnClients(app)
        deliveries, chores = _deliveries(app, context, decoder), Chores(context)
        _add_timers(app, health, "database", follower.timers())
        _add_timers(app, health, "chores", chores.timers())
        stack.push_async_callback(_stop, app, deliveries)
        stack.callback(chores.stopping.set)
        await app.start()
        app.flow_control.resume()  # which Faust does when its own consumer gets partitions
        for delivery in deliveries:
            await app.add_runtime_dependency(delivery)
        stack.callback(asyncio.create_task(_report_ready(health, deliveries)).cancel)
        await app.wait_until_stopped()
        reasons = (each.crash_reason for each in (app, *deliveries) if each.crash_reason)
        raise next(reasons, StreamrecError("Faust stopped by itself"))


async def _prepare_kafka(context: Context) -> None:
    """SQL remembers the group, since one whose offsets have all expired looks new to Kafka."""
    settings, stores = context.settings, context.stores
    await create_missing_topics(settings)
    if worker_group(settings) not in await asyncio.to_thread(stores.kafka_uses):
        await place_new_group(settings)
        await asyncio.to_thread(stores.note_kafka_use, worker_group(settings))


def _deliveries(app: faust.App, context: Context, decoder: Decoder) -> list[Delivery]:
    settings, agents = context.settings, CatalogueAgents(app, context, decoder)
    events = partial(EventPath, context, BatchProcessor(context, decoder))
    catalogue = partial(CatalogueWork, agents)
    return [
        Delivery(context, "events", worker_group(settings), Topics.of(settings).events, events),
        Delivery(
            context,
            "catalogue",
            catalogue_group(settings),
            list(agents.channels),
            catalogue,
            _CATALOGUE_FETCH_WAIT_MS,
        ),
    ]


def _add_timers(app: faust.App, health: Health, part: str, timers: Timers) -> None:
    def patient(timer: Callable[[], Awaitable[None]]) -> Callable[[], Awaitable[None]]:
        return lambda: health.patiently(part, timer)

    for timer, seconds in timers.items():
        app.timer(seconds, name=timer.__name__, max_drift_correction=0)(patient(timer))


async def _report_ready(health: Health, deliveries: list[Delivery]) -> None:
    for delivery in deliveries:
        await delivery.joined.wait()
    health.started = True
    log.info("consuming")


async def _stop(app: faust.App, deliveries: list[Delivery]) -> None:
    try:
        async with asyncio.timeout(_STOP_SECONDS):
            await asyncio.gather(*(delivery.drain() for delivery in deliveries))
            await app.stop()
    except TimeoutError:
        log.warning("gave up on a clean stop; the uncommitted records will be read again")
