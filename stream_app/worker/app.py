"""The worker: two deliveries, the chores and the Faust app."""

import asyncio
from functools import partial

import structlog

from stream_app.kafka.decoding import Decoder
from stream_app.kafka.offsets import place_new_group, start_time
from stream_app.kafka.topics import Topics, catalogue_group, worker_group
from stream_app.live.context import Context
from stream_app.live.health import Health
from stream_app.live.lifecycle import run_following
from stream_app.process.tasks import first_to_end
from stream_app.settings import Settings
from stream_app.web.probes import probe_routes
from stream_app.web.server import listening
from stream_app.worker.batch import BatchProcessor
from stream_app.worker.catalogue_path import CataloguePath
from stream_app.worker.chores import Chores
from stream_app.worker.delivery import Delivery, Route
from stream_app.worker.event_path import EventPath
from stream_app.worker.side_work import SideWork
from stream_app.worker.withdrawals import Withdrawals

log = structlog.get_logger(__name__)

_CATALOGUE_FETCH_WAIT_MS = 500


async def run_worker(settings: Settings) -> None:
    health, decoder = Health(), Decoder(settings)
    start_time(settings.start_from)  # a mistake in it shows at once
    async with listening(settings.http_host, settings.http_port, probe_routes(health)):
        await run_following(settings, health, "worker", partial(_work, decoder))


async def _work(decoder: Decoder, context: Context) -> None:
    await context.health.patiently("events", partial(_introduce, context))
    processor = BatchProcessor(context, decoder)
    withdrawals = Withdrawals(context, processor)
    async with SideWork.running(context) as side_work:
        routes = _routes(context, decoder, processor, side_work)
        deliveries = [Delivery(context, route) for route in routes]
        await first_to_end(
            *(delivery.run() for delivery in deliveries),
            side_work.until_crash(),
            Chores(context, withdrawals).run(),
            _report_ready(context.health, deliveries),
        )


async def _introduce(context: Context) -> None:
    """SQL remembers the group, since one whose offsets have all expired looks new to Kafka."""
    settings, stores = context.settings, context.stores
    await asyncio.to_thread(stores.tombstones.add_topics, Topics.of(settings).keyed_by_user)
    if worker_group(settings) not in await asyncio.to_thread(stores.consumer_groups):
        await place_new_group(settings)
        await asyncio.to_thread(stores.add_consumer_group, worker_group(settings))


def _routes(
    context: Context, decoder: Decoder, processor: BatchProcessor, side_work: SideWork
) -> list[Route]:
    settings, topics = context.settings, Topics.of(context.settings)
    return [
        Route(
            "events",
            worker_group(settings),
            topics.events,
            [*topics.lists, topics.dead_letters],
            lambda publisher, _: EventPath(context, processor, publisher, side_work),
        ),
        Route(
            "catalogue",
            catalogue_group(settings),
            [topics.items, topics.users],
            [topics.dead_letters],
            partial(CataloguePath, context, decoder),
            _CATALOGUE_FETCH_WAIT_MS,
        ),
    ]


async def _report_ready(health: Health, deliveries: list[Delivery]) -> None:
    """Never returns, since that would end the worker."""
    for delivery in deliveries:
        await delivery.joined.wait()
    health.started = True
    log.info("consuming")
    await asyncio.Future()
