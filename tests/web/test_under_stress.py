"""`streamrec serve` with a database that hangs, and with clients that misbehave."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest
from aiohttp import ClientSession, web

from engine.rules.policy import Ask
from schemas import limits
from stream_app.live.context import Context
from stream_app.live.health import Health
from stream_app.live.requests import Request
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from stream_app.web import server
from stream_app.web.batcher import Batcher
from tests.store.plain_store import click
from tests.support.servers import free_port, wait_until


def test_a_hung_database_shows_and_does_not_keep_it_from_stopping(site, postgres, postgres_url):
    site.settings["database_url"] = postgres_url
    api = site.serve()
    assert api.get(f"/recommendations/someone{'x' * 9000}")[0] == 400
    with site.locked("events"):
        status, text = api.get("/recommendations/u")
        assert (status, "database has not answered" in json.loads(text)["error"]) == (503, True)
        assert (api.get("/readyz")[0], api.get("/healthz")[0]) == (503, 200)
    wait_until(lambda: api.get("/readyz")[0] == 200, "the recovery")
    assert api.get("/recommendations/u")[0] == 200
    with postgres.frozen():
        wait_until(lambda: api.get("/readyz")[0] == 503, "the outage to show")
        assert api.stop() == 0
    lines = [line["event"] for line in api.logged()]
    assert lines[-4:] == ["outage started", "outage ended", "outage started", "stopped"]
    assert "someone" not in api.log


def test_requests_whose_clients_have_left_are_not_computed(site, monkeypatch):
    settings, port = Settings(**site.settings), free_port()
    context = Context(settings, Stores(settings, create=True), Health())
    computed, recommend = [], context.recommender.recommend_each

    def watched(histories, asks):
        computed.extend(history.user_id for history in histories)
        return recommend(histories, asks)

    monkeypatch.setattr(context.recommender, "recommend_each", watched)

    async def main():
        batcher, counts = Batcher(context), SimpleNamespace(begun=0, ended=0)

        async def handle(request):
            counts.begun += 1
            try:
                await batcher.answer(Request(request.match_info["user"], Ask(5)))
            finally:
                counts.ended += 1
            return web.Response()

        async def until(condition):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.01)

        async with server.listening("127.0.0.1", port, [web.get("/{user}", handle)]):
            for number in range(20):
                _, writer = await asyncio.open_connection("127.0.0.1", port)
                writer.write(f"GET /left{number} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
                await until(lambda number=number: counts.begun > number)
                writer.close()
            await until(lambda: counts.ended == 20)
            scoring = asyncio.create_task(batcher.run())
            async with ClientSession() as session:
                await session.get(f"http://127.0.0.1:{port}/stayed")
            scoring.cancel()

    asyncio.run(asyncio.wait_for(main(), 30))
    assert computed == ["stayed"]


@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\nHost:"])
def test_a_connection_that_never_finishes_a_request_is_closed(monkeypatch, sent):
    monkeypatch.setattr(server, "IDLE_SECONDS", 0.2)

    async def main():
        async with server.listening("127.0.0.1", port := free_port(), []):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(sent)
            return await asyncio.wait_for(reader.read(), 20)

    assert asyncio.run(main()) == b""


def test_a_huge_history_takes_turns_and_does_not_hold_up_the_others(site, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HISTORY_EVENTS", 50)
    settings = Settings(**site.settings)
    context = Context(settings, Stores(settings, create=True), Health())
    context.stores.events.append(click("bot", f"i{n}", n) for n in range(60))
    spans, recommend = [], context.recommender.recommend_each

    def slow_for_the_bot(histories, asks):
        if any(history.user_id == "bot" for history in histories):
            started = time.monotonic()
            time.sleep(0.03)
            spans.append((started, time.monotonic()))
        return recommend(histories, asks)

    monkeypatch.setattr(context.recommender, "recommend_each", slow_for_the_bot)

    async def main():
        scoring, others = asyncio.create_task((batcher := Batcher(context)).run()), 0
        await batcher.answer(Request("bot", Ask(5)))
        context.stores.events.append([click("bot", "latest", 99)])
        waiting = asyncio.gather(*(batcher.answer(Request("bot", Ask(5))) for _ in range(20)))
        while others < 2 and not waiting.done():
            others += bool(await batcher.answer(Request("person", Ask(5))))
        assert (others, {each.sequence for each in await waiting}) == (2, {61})
        scoring.cancel()

    asyncio.run(main())
    (first, ended), (second, _) = spans
    assert second - first >= 10 * (ended - first)
