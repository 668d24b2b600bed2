"""The console's page, and what it shows. Nothing here writes."""

import asyncio
from pathlib import Path

from aiohttp import web

from schemas.recommendation import Recommendation
from stream_app.live.context import Context
from stream_app.live.requests import Request, Surfaces, related_request
from stream_app.report.live import Period, periods
from stream_app.report.status import stored_status
from stream_app.report.versions import summaries
from stream_app.web.batcher import Batcher
from stream_app.web.kafka_view import KafkaState, KafkaView

_STATIC = Path(__file__).parent / "static"
_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
_SCRIPTS = ("console.js", "elements.js", "inspectors.js", "overview.js")
_VERSIONS = 8
_PERIODS = 4
_EVENTS = 50
_QUEUE = 5


def _file_route(path: str, name: str) -> web.RouteDef:
    async def handle(_: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / name, headers={"Content-Security-Policy": _POLICY})

    return web.get(path, handle)


PAGE_ROUTES = [
    _file_route("/", "console.html"),
    *(_file_route(f"/{name}", name) for name in ("console.css", *_SCRIPTS)),
]


class ConsoleData:
    def __init__(
        self, context: Context, batcher: Batcher, surfaces: Surfaces, uses_kafka: bool
    ) -> None:
        self._context, self._stores = context, context.stores
        self._batcher, self._surfaces = batcher, surfaces
        has_brokers = uses_kafka or "brokers" in context.settings.model_fields_set
        self._kafka = KafkaView(context.settings) if has_brokers else None

    async def overview(self) -> dict[str, object]:
        kafka = await self._kafka.state() if self._kafka else KafkaState()
        return await asyncio.to_thread(self._overview) | {"kafka": kafka}

    def _overview(self) -> dict[str, object]:
        stores, status = self._stores, stored_status(self._stores)
        versions = stores.registry.versions()[::-1]
        shown = [
            each
            for n, each in enumerate(versions)
            if n < _VERSIONS or each.number in status.active.versions
        ]
        live: dict[int, tuple[str, Period]] = {}  # by its start, with the version that leads it
        for version in shown:
            for period in periods(stores, version.number, _PERIODS):
                live.setdefault(period.first_ms, (str(version.number), period))
        if not_ready := self._context.health.why_not_ready():
            status.problems.append(f"this server: {not_ready}")
        return {
            "status": status,
            "serving": str(status.active),
            "switching_to": status.switching_to and str(status.switching_to),
            "versions": summaries(stores, shown),
            "live": [live[start] for start in sorted(live, reverse=True)[:_PERIODS]],
            "surfaces": list(self._surfaces.asks),
            "recent_users": stores.events.recent_users(5, pages=1),
        }

    async def user(self, user_id: str, surface: str | None) -> dict[str, object]:
        stores, ask = self._stores, self._surfaces.ask(surface, reasons=True, queue=_QUEUE)
        served = await self._batcher.answer(Request(user_id, ask))
        events = await asyncio.to_thread(stores.events.events_of, served.user_id, _EVENTS + 1)
        profile = await asyncio.to_thread(stores.catalogue.users, [served.user_id])
        shown = events[::-1][:_EVENTS]
        return {
            "recommendation": served,
            "attributes": profile[0].attributes if profile else {},
            "events": [(each.timestamp, each.label, each.item_id) for each in shown],
            "has_more_events": len(events) > _EVENTS,
            "titles": await self._titles(served, [event.item_id for event in shown]),
        }

    async def item(self, item_id: str, surface: str | None) -> dict[str, object]:
        ask = self._surfaces.ask(surface, reasons=False)
        served = await self._batcher.answer(related_request(item_id, None, ask))
        records = await asyncio.to_thread(self._stores.catalogue.items, [item_id])
        return {
            "item_id": item_id,
            "record": records[0].to_message() if records else None,
            **await self._context.between_batches(self._standing, item_id),
            "related": served,
            "titles": await self._titles(served, []),
        }

    def _standing(self, item_id: str) -> dict[str, object]:
        recommender = self._context.recommender
        model = recommender.model
        return {
            "is_withdrawn": recommender.catalogue.is_withdrawn(item_id),
            "trained_on": model and model.trained_interactions(item_id),
            "live_counts": model and model.live_users(item_id),
        }

    async def _titles(self, served: Recommendation, others: list[str]) -> list[tuple[str, str]]:
        listed = [*served.items, *(served.queue or ())]
        named = {*others, *(item.item_id for item in listed)}
        named |= {reason.item_id for item in listed for reason in item.reasons or ()}
        return list((await asyncio.to_thread(self._stores.catalogue.titles, named)).items())
