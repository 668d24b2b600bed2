"""Scores the requests that are waiting as one batch."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from engine.serving.policy import Ask
from schemas.recommendation import Recommendation
from stream_app.failures import OutageError
from stream_app.live import metrics
from stream_app.live.activity import BatchSummary
from stream_app.live.context import Context

MAX_WAITING = 4096
_AT_ONCE = 256


class _Request(NamedTuple):
    user_id: str
    ask: Ask
    arrived: float
    answer: asyncio.Future[Recommendation]


class Batcher:
    """Its caches only save work: each request reads its user's revision from the database."""

    def __init__(self, context: Context) -> None:
        self._context, self._waiting = context, asyncio.Queue[_Request](MAX_WAITING)

    async def recommend(self, user_id: str, ask: Ask) -> Recommendation:
        if self._waiting.full():
            raise OutageError(f"over {MAX_WAITING} requests are waiting")
        self._waiting.put_nowait(
            request := _Request(user_id, ask, time.monotonic(), asyncio.Future())
        )
        return await request.answer

    async def run(self) -> None:
        while True:
            batch = [await self._waiting.get()]
            batch += (
                self._waiting.get_nowait() for _ in range(min(_AT_ONCE, self._waiting.qsize()))
            )
            try:
                lists, lookups = await self._context.between_batches(self._score, batch)
            except Exception as error:  # each caller gets it, and the next batch may work
                for request in batch:
                    if not request.answer.done():
                        request.answer.set_exception(error)
                continue
            for request in batch:
                if not request.answer.done():
                    request.answer.set_result(lists[request.user_id, request.ask])
                    metrics.LISTS.labels(request.answer.result().strategy).inc()
            waited = time.monotonic() - batch[0].arrived
            metrics.LATENCY.observe(waited)
            self._context.activity.add(
                BatchSummary(len(batch), len(batch), 1000 * waited, *lookups)
            )

    def _score(
        self, batch: Sequence[_Request]
    ) -> tuple[dict[tuple[str, Ask], Recommendation], tuple[int, int]]:
        context = self._context
        lists: dict[tuple[str, Ask], Recommendation] = {}
        context.histories.follow(
            [], context.stores.events.revisions({each.user_id for each in batch})
        )
        users_asking: dict[Ask, dict[str, None]] = defaultdict(dict)
        for request in batch:
            users_asking[request.ask][request.user_id] = None
        for ask, user_ids in users_asking.items():
            served = context.recommender.recommend(context.histories.get(list(user_ids)), ask)
            lists |= {(each.user_id, ask): each for each in served}
        return lists, context.take_lookups()
