"""`streamrec serve`: lists over HTTP, the console, and records on their way in."""

import asyncio
from typing import NamedTuple, cast

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from engine.rules.filters import FilterError
from schemas.errors import InvalidRecordError
from stream_app.live.context import Context
from stream_app.live.health import Health
from stream_app.live.lifecycle import run_following
from stream_app.live.requests import (
    NO_USER,
    Request,
    Surfaces,
    check_request,
    rank_request,
    related_request,
    with_fields,
)
from stream_app.live.timers import run_timers
from stream_app.process.failures import OutageError, explain, is_outage
from stream_app.process.tasks import first_to_end
from stream_app.settings import Settings
from stream_app.web import openapi
from stream_app.web.access import INGESTION_PATHS, Access
from stream_app.web.batcher import Batcher
from stream_app.web.console import PAGE_ROUTES, ConsoleData
from stream_app.web.ingestion import MAX_BODY_BYTES, Ingestion, Kind
from stream_app.web.probes import probe_routes
from stream_app.web.query import (
    GivenItems,
    ListQuery,
    RelatedQuery,
    SupposedEvents,
    body_of,
    checked_id,
    query_of,
)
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


class _Parts(NamedTuple):
    context: Context
    batcher: Batcher
    console: ConsoleData
    ingestion: Ingestion | None


class Api:
    def __init__(
        self, settings: Settings, ingest: bool = False, broker_forgets: bool = False
    ) -> None:
        self._settings, self._ingest, self._broker_forgets = settings, ingest, broker_forgets
        self._access, self._surfaces = Access(settings, ingest), Surfaces(settings)
        self._health = Health()
        self._parts: _Parts | None = None

    async def run(self) -> None:
        routes = [
            web.get("/recommendations/{user:.+}", self._recommendations),
            web.get("/items/{item:.+}/related", self._related),
            web.post("/recommendations", self._after_events),
            web.post("/rank", self._rank),
            *(web.post(path, self._take_records) for path in INGESTION_PATHS),
            web.get("/openapi.json", self._openapi),
            web.get("/console/overview", self._overview),
            web.get("/console/user", self._user),
            web.get("/console/item", self._item),
            *PAGE_ROUTES,
            *probe_routes(self._health),
        ]
        settings = self._settings
        async with listening(settings.http_host, settings.http_port, routes, self._guarded):
            await run_following(settings, self._health, "api", self._answer)

    async def _answer(self, context: Context) -> None:
        batcher, ingestion = Batcher(context), None
        if self._ingest:
            ingestion = Ingestion(context, self._broker_forgets)
        console = ConsoleData(context, batcher, self._surfaces, self._ingest)
        self._parts = _Parts(context, batcher, console, ingestion)
        self._health.started = True

        async def beat() -> None:
            await context.between_batches(self._health.progress, "scoring")

        sending = [ingestion.run()] if ingestion else []
        await first_to_end(batcher.run(), run_timers(self._health, {beat: 1}), *sending)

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
        except (InvalidRecordError, FilterError) as error:
            return _json(openapi.Failure(str(error)), 400)
        except web.HTTPRequestEntityTooLarge as error:
            return _json(openapi.Failure(error.text or "the body is too large"), 413)
        except Exception as error:
            if not is_outage(error):
                raise
            return _json(openapi.Failure(explain(error) or "unavailable"), 503)

    def _started(self) -> _Parts:
        if self._parts is None:
            raise OutageError(self._health.why_not_ready())
        return self._parts

    async def _recommendations(self, request: web.Request) -> web.Response:
        user_id = checked_id(request.match_info["user"], "user")
        if not request.query_string:
            return await self._served(Request(user_id, self._surfaces.published[0]), [])
        query = query_of(request, ListQuery)
        ask = query.ask(self._surfaces, query.queue)
        return await self._served(Request(user_id, ask), query.field_names)

    async def _related(self, request: web.Request) -> web.Response:
        item_id, query = (
            checked_id(request.match_info["item"], "item"),
            query_of(request, RelatedQuery),
        )
        related = related_request(item_id, _user_of(query.user_id), query.ask(self._surfaces))
        return await self._served(related, query.field_names)

    async def _after_events(self, request: web.Request) -> web.Response:
        body = await body_of(request, SupposedEvents)
        events, ask = (
            self._surfaces.supposed_events(body.events),
            body.ask(self._surfaces, body.queue),
        )
        return await self._served(Request(_user_of(body.user_id), ask, events), body.field_names)

    async def _rank(self, request: web.Request) -> web.Response:
        body = await body_of(request, GivenItems)
        item_ids = [checked_id(each, "item") for each in body.item_ids]
        ranking = rank_request(_user_of(body.user_id), item_ids, body.ask(self._surfaces), body.k)
        return await self._served(ranking, body.field_names)

    async def _served(self, request: Request, fields: list[str]) -> web.Response:
        context, batcher, *_ = self._started()
        check_request(context.recommender, request.ask, fields)
        served = await batcher.answer(request)
        if not served.items and (policy := request.ask.policy):
            await asyncio.to_thread(context.recommender.check_surface, policy)
        if fields:
            return _json(await asyncio.to_thread(with_fields, context.stores, served, fields))
        return _json(served)

    async def _take_records(self, request: web.Request) -> web.Response:
        if not (ingestion := self._started().ingestion):
            return _json(openapi.Failure("this server was started without --ingest"), 404)
        body = await request.clone(client_max_size=MAX_BODY_BYTES).read()
        return _json(await ingestion.accept(cast(Kind, request.path[1:]), body), 202)

    async def _openapi(self, request: web.Request) -> web.Response:
        return _json(openapi.document(self._ingest))

    async def _overview(self, request: web.Request) -> web.Response:
        return _json(await self._started().console.overview())

    async def _user(self, request: web.Request) -> web.Response:
        user_id = checked_id(request.query.get("user", ""), "user")
        return _json(await self._started().console.user(user_id, request.query.get("surface")))

    async def _item(self, request: web.Request) -> web.Response:
        item_id = checked_id(request.query.get("item", ""), "item")
        return _json(await self._started().console.item(item_id, request.query.get("surface")))


def _user_of(given: str | int | None) -> str:
    return NO_USER if given is None else checked_id(given, "user")
