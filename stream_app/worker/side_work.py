"""Faust's agents, which do what need not hold up a list: they count skipped names."""

import asyncio
from collections import Counter
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import faust
from faust.app.base import BootStrategy
from mode import CrashingSupervisor

from schemas.errors import StreamrecError
from stream_app.live.context import Context
from stream_app.process.tasks import first_to_end

_WINDOW_SECONDS = 2.0
_WINDOW_VALUES = 100


class _WithoutOwnClients(BootStrategy):
    enable_kafka = enable_web = False


class SideWork:
    def __init__(self, context: Context) -> None:
        self._context, self._folder = context, TemporaryDirectory()
        self._app = app = faust.App(context.settings.namespace, datadir=self._folder.name)
        app.boot_strategy = _WithoutOwnClients(app)
        self._skipped = self._agent(self._store_skipped_names)

    async def run(self) -> None:
        """Never returns, and raises if an agent fails."""
        app = self._app
        try:
            await app.start()
            app.flow_control.resume()  # which Faust does when its own consumer gets partitions
            await app.wait_until_stopped()
            raise app.crash_reason or StreamrecError("Faust stopped by itself")
        finally:
            await app.stop()
            self._folder.cleanup()

    async def count_skipped(self, names: Counter[str]) -> None:
        """Drops them while the agent is far behind, which must not stop the lists."""
        if not self._skipped.queue.full():
            await self._skipped.send(value=names)

    async def _store_skipped_names(self, window: list[Counter[str]]) -> None:
        names = sum(window, Counter[str]())
        await asyncio.to_thread(self._context.stores.skipped.add, names)

    def _agent(self, handle: Any) -> Any:
        """Returns the channel of an agent that passes each window of its values to `handle`."""

        async def take_windows(stream: Any) -> None:
            async for window in stream.take(_WINDOW_VALUES, within=_WINDOW_SECONDS):
                await self._context.health.patiently(handle.__name__, partial(handle, window))

        async def agent(stream: Any) -> None:
            await first_to_end(
                take_windows(stream)
            )  # which turns a stray cancellation into a crash

        channel = self._app.channel()
        self._app.agent(channel, name=handle.__name__, supervisor_strategy=CrashingSupervisor)(
            agent
        )
        return channel
