"""Replaces the published lists that hold a withdrawn or blocked item.

One worker at a time does this for all. It reads the lists back from their topic, so it also finds
those of a process that is gone, and publishes nothing for a user who is not affected.
"""

import asyncio
import time
from collections.abc import Mapping

import structlog
from aiokafka.errors import TopicAuthorizationFailedError

from stream_app.kafka.published_lists import users_offered
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.topics import Topics
from stream_app.live import metrics
from stream_app.live.context import Context
from stream_app.live.list_publisher import ListPublisher, Lists
from stream_app.operations.republishing import timed_pages
from stream_app.store.list_checks import ListChecks
from stream_app.worker.batch import BatchProcessor

log = structlog.get_logger(__name__)

_READING_SECONDS = 120


class Withdrawals:
    def __init__(self, context: Context, processor: BatchProcessor) -> None:
        self._context, self._settings, self._processor = context, context.settings, processor
        self._topics = Topics.of(context.settings)
        self._checks = ListChecks(context.stores.database, self._topics.recommendations)

    async def replace_outdated_lists(self) -> None:
        if not await asyncio.to_thread(self._checks.is_due):
            return
        await self._wait_for_catalogue()
        if started_ms := await asyncio.to_thread(self._checks.claim):
            affected: dict[str, None] = {}
            for topic in self._topics.lists:
                affected |= dict.fromkeys(await self._affected_users(topic))
                await asyncio.to_thread(self._checks.renew)
            if user_ids := list(affected):
                await self._republish(user_ids)
                log.info("replaced lists that held withdrawn items", lists=len(user_ids))
            await asyncio.to_thread(self._checks.finish, started_ms)

    async def _wait_for_catalogue(self) -> None:
        stored = (await asyncio.to_thread(self._context.stores.revisions)).catalogue
        while self._context.catalogue_revision < stored:  # noqa: ASYNC110
            await asyncio.sleep(0.1)

    async def _affected_users(self, topic: str) -> list[str]:
        is_withdrawn = self._context.recommender.catalogue.is_withdrawn
        try:
            async with asyncio.timeout(_READING_SECONDS):
                return await users_offered(
                    self._settings, topic, is_withdrawn, self._settings.republish.lists
                )
        except TopicAuthorizationFailedError:  # new lists must go on all the same
            log.error("withdrawn items stay in published lists: allow Read", topic=topic)
            return []

    async def _republish(self, user_ids: list[str]) -> None:
        settings, stores = self._settings, self._context.stores
        # Under the worker's own name, its event path would take this producer for a former one.
        owner = f"{self._context.name}/withdrawals"
        async with Publisher.open(settings) as publisher:
            lists = ListPublisher(settings, stores, owner, publisher, self._current_lists)
            for due, page in timed_pages(user_ids, settings.republish.rate):
                await asyncio.sleep(due - time.monotonic())
                await asyncio.to_thread(self._checks.renew)
                await lists.publish_again(page)
                metrics.REPLACED.inc(len(page))

    async def _current_lists(self, revisions: Mapping[str, int]) -> Lists:
        return await self._context.between_batches(self._processor.current_lists, revisions)
