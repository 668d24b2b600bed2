"""The console's page, and what it shows. Nothing here writes."""

import asyncio
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from engine.rules.policy import Ask
from stream_app.report.live import periods
from stream_app.report.status import stored_status
from stream_app.report.versions import summaries
from stream_app.store.stores import Stores
from stream_app.web.batcher import Batcher

_STATIC = Path(__file__).parent / "static"
_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
_VERSIONS = 8
_EVENTS = 50
_QUEUE = 5


def _file_route(path: str, name: str) -> web.RouteDef:
    async def handle(_: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / name, headers={"Content-Security-Policy": _POLICY})

    return web.get(path, handle)


PAGE_ROUTES = [
    _file_route("/", "console.html"),
    _file_route("/console.js", "console.js"),
    _file_route("/console.css", "console.css"),
]


class ConsoleData:
    def __init__(self, stores: Stores, batcher: Batcher) -> None:
        self._stores, self._batcher = stores, batcher

    async def overview(self) -> dict[str, object]:
        return await asyncio.to_thread(self._overview)

    def _overview(self) -> dict[str, object]:
        stores, status = self._stores, stored_status(self._stores)
        versions = stores.registry.versions()[::-1]
        shown = [
            each
            for n, each in enumerate(versions)
            if n < _VERSIONS or each.number in status.active.versions
        ]
        live = {str(each.number): periods(stores, each.number, 1) for each in shown}
        return {
            "status": status,
            "serving": str(status.active),
            "versions": summaries(stores, shown),
            "live": {version: own[-1] for version, own in live.items() if own},
            "recent_users": stores.events.recent_users(5, pages=1),
        }

    async def user(self, user_id: str, usual: Ask) -> dict[str, object]:
        stores = self._stores
        served = await self._batcher.recommend(user_id, replace(usual, reasons=True, queue=_QUEUE))
        events = await asyncio.to_thread(stores.events.events_of, served.user_id, _EVENTS)
        profile = await asyncio.to_thread(stores.catalogue.users, [served.user_id])
        listed = [*served.items, *(served.queue or ())]
        named = {event.item_id for event in events} | {item.item_id for item in listed}
        named |= {reason.item_id for item in listed for reason in item.reasons or ()}
        titles = await asyncio.to_thread(stores.catalogue.titles, named)
        return {
            "recommendation": served,
            "attributes": profile[0].attributes if profile else {},
            "events": [(each.timestamp, each.label, each.item_id) for each in reversed(events)],
            "titles": list(titles.items()),
        }
