"""Upkeep that any one worker does for all."""

import asyncio
import threading

import structlog

from stream_app.kafka.tombstones import publish_tombstones
from stream_app.live.context import Context
from stream_app.live.follower import Timers
from stream_app.store.retention import claim_expiry, expire

log = structlog.get_logger(__name__)


class Chores:
    def __init__(self, context: Context) -> None:
        self._settings, self._stores = context.settings, context.stores
        self.stopping = threading.Event()

    def timers(self) -> Timers:
        keeps_all = not any(age for _, age in self._settings.retention)
        return {self.publish_tombstones: 5} | ({} if keeps_all else {self.expire_events: 10})

    async def publish_tombstones(self) -> None:
        if pending := await asyncio.to_thread(self._stores.erasures.pending):
            revisions = await asyncio.to_thread(self._stores.events.revisions, pending)
            # One who has come back has a new list in the old one's place.
            await publish_tombstones(
                self._settings, [each for each in pending if not revisions[each]]
            )
            await asyncio.to_thread(self._stores.erasures.published, pending)

    async def expire_events(self) -> None:
        if await asyncio.to_thread(claim_expiry, self._stores):
            deleted = await asyncio.to_thread(
                expire, self._stores, self._settings.retention, lambda: not self.stopping.is_set()
            )
            log.info("expired events", **deleted)
