"""`streamrec serve`: lists over HTTP, and the console."""

import asyncio

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from schemas.errors import InvalidRecordError
from stream_app.live.context import Context
from stream_app.live.health import Health
from stream_app.live.lifecycle import run_following
from stream_app.live.recommenders import usual_ask
from stream_app.live.timers import run_timers
from stream_app.process.failures import OutageError, explain, is_outage
from stream_app.process.tasks import first_to_end
from stream_app.settings import Settings
from stream_app.web import openapi
from stream_app.web.access import Access
from stream_app.web.batcher import Batcher
from stream_app.web.console import PAGE_ROUTES, ConsoleData
from stream_app.web.probes import probe_routes
from stream_app.web.query import ask_of, user_of
from stream_app.web.server import listening

ANSWER_SECONDS = 10
_encode = msgspec.json.Encoder().encode
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def _json(value: object, status: int = 200) -> web.Response:
    headers = (
        _HEADERS | {"WWW-Authenticate": 'Basic realm="streamrec"'} if status == 401 else _HEADERS
    )
    return web.Response(
        body=_encode(value), status=status, content_type="application/json", headers=headers
    )


class Api:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._access, self._ask = settings, Access(settings), usual_ask(settings)
        self._health = Health()
        self._parts: tuple[Batcher, ConsoleData] | None = None

    async def run(self) -> None:
        routes = [
            web.get("/recommendations/{user:.+}", self._recommendations),
            web.get("/openapi.json", self._openapi),
            web.get("/console/overview", self._overview),
            web.get("/console/user", self._user),
            *PAGE_ROUTES,
            *probe_routes(self._health),
        ]
        settings = self._settings
        async with listening(settings.http_host, settings.http_port, routes, self._guarded):
            await run_following(settings, self._health, "api", self._answer)

    async def _answer(self, context: Context) -> None:
        batcher = Batcher(context)
        self._parts = (batcher, ConsoleData(context.stores, batcher))
        self._health.started = True

        async def beat() -> None:
            await context.between_batches(self._health.progress, "scoring")

        await first_to_end(batcher.run(), run_timers(self._health, {beat: 1}))

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if refusal := self._access.refusal(request):
            return _json(openapi.Failure(refusal[1]), refusal[0])
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await handler(request)
        except TimeoutError:
            cause = self._health.why_not_ready() or "the server is overloaded"
            return _json(openapi.Failure(f"no answer within {ANSWER_SECONDS} s: {cause}"), 503)
        except InvalidRecordError as error:
            return _json(openapi.Failure(str(error)), 400)
        except Exception as error:
            if not is_outage(error):
                raise
            return _json(openapi.Failure(explain(error) or "unavailable"), 503)

    def _started(self) -> tuple[Batcher, ConsoleData]:
        if self._parts is None:
            raise OutageError(self._health.why_not_ready())
        return self._parts

    async def _recommendations(self, request: web.Request) -> web.Response:
        batcher, _ = self._started()
        return _json(await batcher.recommend(user_of(request), ask_of(request, self._ask)))

    async def _openapi(self, request: web.Request) -> web.Response:
        return _json(openapi.document())

    async def _overview(self, request: web.Request) -> web.Response:
        return _json(await self._started()[1].overview())

    async def _user(self, request: web.Request) -> web.Response:
        return _json(await self._started()[1].user(user_of(request), self._ask))
