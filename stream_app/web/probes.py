from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.aiohttp import make_aiohttp_handler

from schemas.errors import StreamrecError
from stream_app.settings import Settings

Check = Callable[[], str | None]
"""Returns what is wrong, or None."""


@asynccontextmanager
async def serve_probes(settings: Settings, liveness: Check, readiness: Check) -> AsyncIterator[int]:
    """Serves `/healthz`, `/readyz` and `/metrics`, and yields the port."""
    app = web.Application()
    app.router.add_get("/healthz", _handler(liveness))
    app.router.add_get("/readyz", _handler(readiness))
    app.router.add_get("/metrics", make_aiohttp_handler())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.http_host, settings.http_port).start()
        except OSError as error:
            raise StreamrecError(
                f"cannot listen on {settings.http_host}:{settings.http_port} "
                f"(set --http-port or STREAMREC_HTTP_PORT): {error.strerror}"
            ) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _handler(check: Check) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        problem = check()
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    return handle
