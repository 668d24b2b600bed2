from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.aiohttp import make_aiohttp_handler

from stream_app.live.health import Health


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
