"""Scores the requests that are waiting as one batch, and none whose client has left."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from engine.rules.policy import Ask
from schemas.recommendation import Recommendation
from stream_app.live import metrics
from stream_app.live.activity import BatchSummary
from stream_app.live.context import Context
from stream_app.live.heavy_turns import HeavyTurns
from stream_app.live.histories import lists_for
from stream_app.live.requests import Request
from stream_app.process.failures import OutageError
from stream_app.store.links import Links
from stream_app.store.writer import JOINED

MAX_WAITING = 4096
_AT_ONCE = 256
_USUAL_ITEMS = 40  # a list of up to so many items counts as one
_COST_ALONE = 8  # of a request that shares its passes with no other
_Lists = dict[Request, Recommendation]


class _Waiting(NamedTuple):
    request: Request
    arrived: float
    answer: asyncio.Future[Recommendation]  # cancelled when the client leaves

    @property
    def user_id(self) -> str:
        return self.request.user_id

    @property
    def cost(self) -> int:
        """In usual lists."""
        ask, item_ids = self.request.ask, self.request.item_ids
        items = ask.k if item_ids is None else len(item_ids)
        alone = _COST_ALONE * (not self.request.is_plain or ask.related_to is not None)
        return 1 + items // _USUAL_ITEMS + ask.queue + alone


class Batcher:
    """Its caches only save work: each request reads its user's revision from the database."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: dict[asyncio.Future[Recommendation], _Waiting] = {}
        self._postponed: set[asyncio.Future[Recommendation]] = set()  # of heavy users
        self._has_work, self._heavy_turns = asyncio.Event(), HeavyTurns()

    async def answer(self, asked: Request) -> Recommendation:
        if not (recommender := self._context.recommender).is_prepared(asked.ask):
            await asyncio.to_thread(recommender.prepare, asked.ask)
        if len(self._waiting) >= MAX_WAITING:
            raise OutageError(f"over {MAX_WAITING} requests are waiting")
        request = _Waiting(asked, time.monotonic(), asyncio.Future())
        self._waiting[request.answer] = request
        self._has_work.set()
        try:
            return await request.answer
        finally:
            del self._waiting[request.answer]
            self._postponed.discard(request.answer)

    async def run(self) -> None:
        while True:
            if batch := self._next_batch():
                await self._answer(batch)
                continue
            self._has_work.clear()
            has_postponed = any(not answer.done() for answer in self._postponed)
            seconds = self._heavy_turns.seconds_to_wait() if has_postponed else None
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_work.wait(), seconds)

    def _next_batch(self) -> list[_Waiting]:
        """Returns the oldest requests. Costly ones make a small batch, so that none runs long."""
        batch, cost = [], 0
        passed_over = self._postponed if self._heavy_turns.seconds_to_wait() else ()
        for request in self._waiting.values():
            if not request.answer.done() and request.answer not in passed_over:
                batch.append(request)
                cost += request.cost
                if cost >= _AT_ONCE:
                    break
        return batch

    async def _answer(self, batch: list[_Waiting]) -> None:
        try:
            lists, lookups = await self._context.between_batches(self._score, batch)
        except Exception as error:  # each caller gets it, and the next batch may work
            for request in _unanswered(batch):
                request.answer.set_exception(error)
            return
        answered = []
        for request in _unanswered(batch):
            if answer := lists.get(request.request):
                request.answer.set_result(answer)
                metrics.LISTS.labels(answer.strategy).inc()
                answered.append(request)
            else:
                self._postponed.add(request.answer)
        if count := len(answered):
            waited = time.monotonic() - answered[0].arrived
            metrics.LATENCY.observe(waited)
            self._context.activity.add(BatchSummary(count, count, 1000 * waited, *lookups))

    def _score(self, batch: Sequence[_Waiting]) -> tuple[_Lists, tuple[int, int]]:
        """Of the heavy users, only the first gets lists, and only if it is their turn."""
        context, store = self._context, self._context.stores.events
        revisions = store.revisions({each.user_id for each in batch})
        links = context.stores.identities.of([e for e in revisions if revisions[e] == JOINED])
        revisions |= store.revisions({link.to for link in links.links.values()})
        context.histories.apply([], revisions)
        heavy_users = store.heavy_users(revisions)
        usual = [each for each in batch if links.user_of(each.user_id) not in heavy_users]
        heavy = [each for each in _unanswered(batch) if links.user_of(each.user_id) in heavy_users]
        lists = self._lists(usual, links)
        if heavy and not self._heavy_turns.seconds_to_wait():
            with self._heavy_turns.turn():
                lists |= self._lists([e for e in heavy if e.user_id == heavy[0].user_id], links)
        return lists, context.take_lookups()

    def _lists(self, requests: Iterable[_Waiting], links: Links) -> _Lists:
        recommender, histories = self._context.recommender, self._context.histories
        lists, by_ask = dict[Request, Recommendation](), defaultdict[Ask, list[Request]](list)
        for request in (waiting.request for waiting in _unanswered(requests)):
            if request.is_plain:
                by_ask[request.ask].append(request)
            else:
                (history,) = histories.get([links.user_of(request.user_id)])
                lists[request] = request.answer(recommender, history)
        for ask, own in by_ask.items():
            user_ids = list(dict.fromkeys(links.user_of(request.user_id) for request in own))
            (served,) = lists_for(recommender, histories.get(user_ids), [ask])
            by_user = dict(zip(user_ids, served, strict=True))
            lists |= {request: by_user[links.user_of(request.user_id)] for request in own}
        return lists


def _unanswered(requests: Iterable[_Waiting]) -> Iterator[_Waiting]:
    return (request for request in requests if not request.answer.done())
