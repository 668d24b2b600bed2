"""Joins the Recommender to the stores and the settings."""

import time
from collections.abc import Callable
from functools import partial

from engine.runtime.bundle import Bundle
from engine.serving.canary import Canary
from engine.serving.model import ServedModel
from engine.serving.policy import Blend, Policy
from engine.serving.recommender import Recommender
from engine.serving.trending import Trending
from schemas.fields import wall_clock_ms
from stream_app.plan import Plan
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


def replay_recommender(settings: Settings, stores: Stores, model: ServedModel) -> Recommender:
    """For past events, about which today's takedowns say nothing."""
    recommender = new_recommender(settings, stores)
    recommender.set_unavailable(frozenset())
    recommender.use(model)
    return recommender


def use_plan(recommender: Recommender, plan: Plan, model_of: Callable[[int], ServedModel]) -> None:
    canary = None
    if plan.canary is not None:
        canary = Canary(
            model_of(plan.canary) if isinstance(plan.canary, int) else None, plan.percent
        )
    recommender.use(None if plan.version is None else model_of(plan.version), canary)


class CurrentRecommender:
    """Outside a worker. A long job follows swaps and takedowns, so that it undoes neither."""

    def __init__(self, settings: Settings, stores: Stores) -> None:
        self._settings, self._stores = settings, stores
        self._recommender = new_recommender(settings, stores)
        self._plan: Plan | None = None
        self._catalogue_revision: int | None = None

    def __call__(self) -> Recommender:
        stores, recommender = self._stores, self._recommender
        if (plan := stores.deployments.current().active) != self._plan:
            use_plan(recommender, plan, partial(load_model, self._settings, stores))
            self._plan = plan
        if (revision := stores.catalogue.revision()) != self._catalogue_revision:
            recommender.set_unavailable(stores.catalogue.unavailable())
            self._catalogue_revision = revision
        return recommender
