"""The HTTP server of every process that has one."""

import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import structlog
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Middleware

from schemas.errors import StreamrecError

log = structlog.get_logger(__name__)

IDLE_SECONDS = 75.0  # without a whole request; a little longer than load balancers wait
MAX_URL_BYTES = 64 * 1024  # a thousand UUIDs to exclude fit
_SHUTDOWN_SECONDS = 2


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A malformed request gets its 400. Its traceback would quote the URL, with a user's id."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


@asynccontextmanager
async def listening(
    host: str, port: int, routes: Iterable[web.AbstractRouteDef], *middlewares: Middleware
) -> AsyncIterator[None]:
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    app = web.Application(middlewares=middlewares)
    app.add_routes(routes)
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,  # when its client leaves
        max_line_size=MAX_URL_BYTES,
        keepalive_timeout=IDLE_SECONDS,
        shutdown_timeout=_SHUTDOWN_SECONDS,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise StreamrecError(
                f"cannot listen on {host}:{port} "
                f"(set --http-port or STREAMREC_HTTP_PORT): {error.strerror}"
            ) from None
        log.info("listening", host=host, port=runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
