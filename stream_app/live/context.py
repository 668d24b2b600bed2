import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from engine.serving.recommender import Recommender
from stream_app.live import metrics
from stream_app.live.activity import Activity
from stream_app.live.health import Health
from stream_app.live.histories import HistoryCache
from stream_app.live.quality import LiveQuality
from stream_app.live.recommenders import MEGABYTE, policy_of
from stream_app.live.requests import Surfaces
from stream_app.live.trending import BackgroundTrending
from stream_app.settings import Settings
from stream_app.store.audit import process_name
from stream_app.store.stores import Stores

_LOOKUPS = [
    metrics.LOOKUPS.labels(cache, result)
    for cache in ("encoding", "history")
    for result in ("hit", "miss")
]


class Context:
    """What a process's services share."""

    def __init__(self, settings: Settings, stores: Stores, health: Health) -> None:
        self.settings, self.stores, self.health = settings, stores, health
        self.name = process_name()
        self.trending = BackgroundTrending(stores)
        self.recommender = Recommender(policy_of(settings), self.trending, stores.events.present_ms)
        self.surfaces = Surfaces(settings)
        self.catalogue_revision = 0  # the last that the recommender has been given
        self.histories = HistoryCache(stores.events, int(settings.history_cache_mb * MEGABYTE))
        self.quality, self.activity = LiveQuality(), Activity()
        self._batch_thread = ThreadPoolExecutor(1, "batch")

    async def between_batches[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Runs on the one thread that may touch the recommender and the histories.

        The event loop stays free for Kafka's heartbeats.
        """
        return await asyncio.wrap_future(self._batch_thread.submit(function, *arguments))

    def wait_between_batches[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Is `between_batches` for a caller on another thread."""
        return self._batch_thread.submit(function, *arguments).result()

    def take_lookups(self) -> tuple[int, int]:
        """Counts the caches' hits and misses since the last time, and returns the histories'."""
        caches, histories = [model.cache for model in self.recommender.models], self.histories
        of_states = sum(cache.hits for cache in caches), sum(cache.misses for cache in caches)
        of_histories = histories.hits, histories.misses
        for counter, count in zip(_LOOKUPS, (*of_states, *of_histories), strict=True):
            if count:
                counter.inc(count)
        histories.hits = histories.misses = 0
        for cache in caches:
            cache.hits = cache.misses = 0
        return of_histories
