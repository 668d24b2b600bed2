import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar, TypeVarTuple

from engine.serving.recommender import Recommender
from stream_app.kafka.publisher import Publisher, Record
from stream_app.kafka.topics import Topics
from stream_app.serving import MEGABYTE, new_recommender
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from stream_app.worker import metrics
from stream_app.worker.activity import Activity
from stream_app.worker.histories import HistoryCache
from stream_app.worker.quality import LiveQuality

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

STUCK_SECONDS = 180


@dataclass
class Health:
    consuming: bool = False
    model_error: str | None = None
    progressed: float = field(default_factory=time.monotonic)

    def why_dead(self) -> str | None:
        idle = time.monotonic() - self.progressed
        return f"no progress for {idle:.0f} s" if idle > STUCK_SECONDS else None

    def why_not_ready(self) -> str | None:
        return self.why_dead() or self.model_error or (None if self.consuming else "not consuming")


class WorkerContext:
    """What the worker's services share."""

    def __init__(
        self, settings: Settings, stores: Stores, publisher: Publisher, health: Health
    ) -> None:
        self.settings, self.stores, self.publisher, self.health = (
            settings,
            stores,
            publisher,
            health,
        )
        self.topics = Topics.of(settings)
        self.recommender: Recommender = new_recommender(settings, stores)
        self.histories = HistoryCache(stores.events, int(settings.history_cache_mb * MEGABYTE))
        self.quality, self.activity = LiveQuality(), Activity()
        self._batch_thread = ThreadPoolExecutor(1, "batch")

    async def between_batches(
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Runs on the one thread that may touch the recommender and the histories.

        The event loop stays free for Kafka's heartbeats.
        """
        return await asyncio.wrap_future(self._batch_thread.submit(function, *arguments))

    async def publish_dead_letters(self, records: list[Record]) -> None:
        await self.publisher.publish(self.topics.dead_letters, records)
        metrics.DEAD_LETTERS.inc(len(records))
