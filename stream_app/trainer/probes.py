"""The trainer's probes and metrics, served from a thread since training blocks its own."""

import asyncio
import threading
from concurrent.futures import Future

from stream_app.live.health import Health
from stream_app.web.probes import probe_routes
from stream_app.web.server import listening

STUCK_SECONDS = 3600  # some stages report only when they end


def serve_probes(host: str, port: int, health: Health) -> None:
    """Returns once they are being served, which goes on until the process exits."""
    started = Future[None]()

    async def serve() -> None:
        try:
            async with listening(host, port, probe_routes(health)):
                started.set_result(None)
                await asyncio.Future()
        except Exception as error:
            started.set_exception(error)

    threading.Thread(target=lambda: asyncio.run(serve()), daemon=True).start()
    started.result()
