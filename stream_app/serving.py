"""Joins the Recommender to the stores and the settings."""

import time

from engine.runtime.bundle import Bundle
from engine.serving.model import ServedModel
from engine.serving.policy import Blend, Policy
from engine.serving.recommender import Recommender
from engine.serving.trending import Trending
from schemas.fields import wall_clock_ms
from stream_app.settings import Settings
from stream_app.store.events import EventStore
from stream_app.store.stores import Stores

MEGABYTE = 1 << 20
_TRENDING_SECONDS = 2.0
_CHEAP_TRENDING_EVENTS = 1000


class StoredTrending:
    """Trending from the store, so that every process agrees. It is read only when it is needed."""

    def __init__(self, store: EventStore) -> None:
        self._store = store
        self._trending: Trending | None = None
        self._fresh_until = 0.0

    def __call__(self) -> Trending:
        if self._trending is None or time.monotonic() >= self._fresh_until:
            self._trending = self._store.trending(wall_clock_ms())
            # In a nearly empty store every event changes it.
            if self._trending.events >= _CHEAP_TRENDING_EVENTS:
                self._fresh_until = time.monotonic() + _TRENDING_SECONDS
        return self._trending


def new_recommender(settings: Settings, stores: Stores) -> Recommender:
    """Without a model yet."""
    policy = Policy(Blend(**settings.weights.model_dump()), settings.exclude_seen)
    recommender = Recommender(policy, StoredTrending(stores.events))
    recommender.set_unavailable(stores.catalogue.unavailable())
    return recommender


def served_model(settings: Settings, version: str, bundle: Bundle) -> ServedModel:
    cache_bytes = int(settings.encoding_cache_mb * MEGABYTE)
    return ServedModel(version, bundle, cache_bytes, settings.exclude_seen)


def load_model(settings: Settings, stores: Stores, version: int) -> ServedModel:
    return served_model(settings, str(version), stores.bundles.load(version))


def active_recommender(settings: Settings, stores: Stores) -> Recommender:
    recommender = new_recommender(settings, stores)
    if (version := stores.registry.deployment().active) is not None:
        recommender.use(load_model(settings, stores, version))
    return recommender
