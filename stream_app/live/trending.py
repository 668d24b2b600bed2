"""Trending from the store, so that every process agrees on it."""

import threading
import time

from engine.search.trending import Trending
from engine.search.trending_sample import trending_sample
from stream_app.store.stores import Stores

REFRESH_SECONDS = 2.0
_FEW_EVENTS = 1000  # with fewer, every event changes it, and it is cheap to make
_IN_USE_SECONDS = 60
# The share of a process's time that refreshing may take, while lists need trending and otherwise.
_SHARE_IN_USE, _SHARE_OTHERWISE = 0.1, 0.01


class StoredTrending:
    """For a command, which reads it when a list needs it."""

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._trending: Trending | None = None
        self._read_at = self._cpu_seconds = 0.0

    def __call__(self) -> Trending:
        trending = self._trending
        if trending is None or trending.events < _FEW_EVENTS or self._is_too_old():
            return self._read()
        return trending

    def _is_too_old(self) -> bool:
        return time.monotonic() > self._read_at + REFRESH_SECONDS

    def _read(self) -> Trending:
        started = time.thread_time()
        latest = trending_sample(self._stores.events.latest_interactions)
        self._trending = trending = Trending(*latest, self._stores.catalogue.users)
        self._read_at, self._cpu_seconds = time.monotonic(), time.thread_time() - started
        return trending


class BackgroundTrending(StoredTrending):
    """For a worker or an API, in which another thread refreshes it, and no list waits for that."""

    def __init__(self, stores: Stores) -> None:
        super().__init__(stores)
        self._used_at = -float(_IN_USE_SECONDS)
        self._refreshing = threading.Lock()  # so that an older one never replaces a newer

    def __call__(self) -> Trending:
        self._used_at = time.monotonic()
        return super().__call__()

    def refresh(self) -> None:
        with self._refreshing:
            self._read()

    def refresh_if_due(self) -> None:
        now = time.monotonic()
        share = _SHARE_IN_USE if now < self._used_at + _IN_USE_SECONDS else _SHARE_OTHERWISE
        if now >= self._read_at + self._cpu_seconds / share:
            self.refresh()

    def _is_too_old(self) -> bool:
        return False
