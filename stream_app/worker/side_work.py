"""Faust's agents, which sum up what the batches report and store it, a window at a time."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import faust
from faust.app.base import BootStrategy
from mode import CrashingSupervisor

from schemas.errors import StreamrecError
from stream_app.live.context import Context
from stream_app.live.health import Health
from stream_app.process.tasks import first_to_end
from stream_app.store.quality import Tallies, merged
from stream_app.store.surface_quality import SurfaceEvents

_WINDOW_SECONDS = 1.5
_WINDOW_VALUES = 1000
_MOST_WAITING = 3000


class _WithoutOwnClients(BootStrategy):
    enable_kafka = enable_web = False


class Agent[Value]:
    """Passes each window of the values that it is sent to a blocking function."""

    def __init__(
        self, app: faust.App, health: Health, store: Callable[[list[Value]], None]
    ) -> None:
        self._health, self._store, self._channel = health, store, app.channel()
        self.waiting = 0

        async def run(stream: Any) -> None:
            await first_to_end(self._take_windows(stream))  # so that a stray cancellation crashes

        app.agent(self._channel, name=store.__name__, supervisor_strategy=CrashingSupervisor)(run)

    async def send(self, value: Value) -> None:
        """Drops the value if the agent is far behind, which must not stop the lists."""
        if self.waiting < _MOST_WAITING:
            self.waiting += 1
            await self._channel.send(value=value)

    async def _take_windows(self, stream: Any) -> None:
        async for window in stream.take(_WINDOW_VALUES, within=_WINDOW_SECONDS):
            store = partial(asyncio.to_thread, self._store, window)
            await self._health.patiently(self._store.__name__, store)
            self.waiting -= len(window)


class SideWork:
    def __init__(self, context: Context, app: faust.App) -> None:
        self._stores, self._app = context.stores, app
        self.quality = Agent(app, context.health, self.store_quality)
        self.skipped = Agent(app, context.health, self.store_skipped_names)
        self.ignored = Agent(app, context.health, self.store_ignored_fields)
        self.surfaces = Agent(app, context.health, self.store_surface_events)

    @classmethod
    @asynccontextmanager
    async def running(cls, context: Context) -> AsyncIterator[SideWork]:
        with TemporaryDirectory() as folder:
            app = faust.App(context.settings.namespace, datadir=folder)
            app.boot_strategy = _WithoutOwnClients(app)
            work = cls(context, app)
            try:
                await app.start()
                app.flow_control.resume()  # which Faust does when its own consumer gets partitions
                yield work
            finally:
                with suppress(TimeoutError):
                    await asyncio.wait_for(work._until_idle(), _WINDOW_SECONDS + 1)
                await app.stop()

    async def until_crash(self) -> None:
        await self._app.wait_until_stopped()
        raise self._app.crash_reason or StreamrecError("Faust stopped by itself")

    def store_quality(self, window: list[Tallies]) -> None:
        self._stores.quality.add(merged(window))

    def store_skipped_names(self, window: list[Counter[str]]) -> None:
        self._stores.skipped.add(sum(window, Counter()))

    def store_ignored_fields(self, window: list[Counter[str]]) -> None:
        self._stores.ignored.add(sum(window, Counter()))

    def store_surface_events(self, window: list[SurfaceEvents]) -> None:
        self._stores.surface_quality.add(sum(window, Counter()))

    async def _until_idle(self) -> None:
        agents = self.quality, self.skipped, self.ignored, self.surfaces
        while any(agent.waiting for agent in agents):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
