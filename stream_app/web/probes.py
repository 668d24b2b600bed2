from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client.aiohttp import make_aiohttp_handler

from schemas.errors import StreamrecError
from stream_app.live.health import Health
from stream_app.settings import Settings

log = structlog.get_logger(__name__)


def probe_routes(health: Health) -> list[web.RouteDef]:
    return [
        web.get("/healthz", _handler(health.why_dead)),
        web.get("/readyz", _handler(health.why_not_ready)),
        web.get("/metrics", make_aiohttp_handler()),
    ]


def _handler(check: Callable[[], str | None]) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        problem = check()
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    return handle


@asynccontextmanager
async def serving(
    settings: Settings, routes: Iterable[web.AbstractRouteDef], *middlewares: Middleware
) -> AsyncIterator[None]:
    app = web.Application(middlewares=middlewares)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.http_host, settings.http_port).start()
        except OSError as error:
            raise StreamrecError(
                f"cannot listen on {settings.http_host}:{settings.http_port} "
                f"(set --http-port or STREAMREC_HTTP_PORT): {error.strerror}"
            ) from None
        log.info("listening", host=settings.http_host, port=runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
