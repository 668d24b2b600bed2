"""Upkeep that any one worker does for all."""

import asyncio
import threading

import structlog

from stream_app.live.context import Context
from stream_app.live.timers import Timers, run_timers
from stream_app.operations.tombstones import publish_tombstones
from stream_app.store.packing import claim_packing, pack_old_events
from stream_app.store.retention import claim_expiry, expire
from stream_app.worker.withdrawals import Withdrawals

log = structlog.get_logger(__name__)


class Chores:
    def __init__(self, context: Context, withdrawals: Withdrawals) -> None:
        self._settings, self._stores, self._health = (
            context.settings,
            context.stores,
            context.health,
        )
        self._withdrawals, self._stopping = withdrawals, threading.Event()

    async def run(self) -> None:
        timers: Timers = {self.publish_tombstones: 5, self.pack_events: 10}
        if self._settings.republish.lists:
            timers[self._withdrawals.replace_outdated_lists] = 1
        if any(age for _, age in self._settings.retention):
            timers[self.expire_events] = 10
        try:
            await run_timers(self._health, timers)
        finally:
            self._stopping.set()

    async def publish_tombstones(self) -> None:
        if overdue := await asyncio.to_thread(self._stores.tombstones.overdue):
            await publish_tombstones(self._settings, self._stores, overdue)

    async def pack_events(self) -> None:
        if await asyncio.to_thread(claim_packing, self._stores):
            await asyncio.to_thread(pack_old_events, self._stores, go_on=self._goes_on)

    async def expire_events(self) -> None:
        if await asyncio.to_thread(claim_expiry, self._stores):
            retention = self._settings.retention
            deleted = await asyncio.to_thread(expire, self._stores, retention, self._goes_on)
            log.info("expired events", **deleted)

    def _goes_on(self) -> bool:
        return not self._stopping.is_set()
