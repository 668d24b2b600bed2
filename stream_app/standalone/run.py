import asyncio
import multiprocessing
from collections.abc import Callable
from contextlib import nullcontext

import structlog

from stream_app.kafka.embedded import embedded_broker
from stream_app.process.tasks import first_to_end
from stream_app.settings import Settings
from stream_app.standalone import children
from stream_app.store.stores import Stores
from stream_app.web.api import Api

log = structlog.get_logger(__name__)

_POLL_SECONDS, _PAUSE_SECONDS, _STOP_SECONDS = 0.2, 5, 5


async def run_everything(settings: Settings) -> None:
    """Serves the API here, with the embedded broker unless the settings name brokers."""
    is_embedded = "brokers" not in settings.model_fields_set
    Stores(settings, create=True).database.engine.dispose()  # once, and a mistake shows at once
    with embedded_broker(settings) if is_embedded else nullcontext(settings) as own:
        api = Api(own, ingest=True, broker_forgets=is_embedded)
        jobs = (_keep_running(job, own) for job in (children.worker, children.trainer))
        await first_to_end(api.run(), *jobs)


async def _keep_running(job: Callable[[Settings], None], settings: Settings) -> None:
    while True:
        process = multiprocessing.get_context("spawn").Process(
            target=children.run_child, args=(job, settings), name=job.__name__
        )
        process.start()
        try:
            while process.is_alive():  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            process.terminate()
            process.join(_STOP_SECONDS)
            process.kill()
        log.warning("starting it again", part=job.__name__, status=process.exitcode)
        await asyncio.sleep(_PAUSE_SECONDS)
