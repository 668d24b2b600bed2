"""Joins the Recommender to the stores and the settings."""

import time
from collections.abc import Callable
from functools import partial

from engine.rules.policy import Ask, Blend, Policy
from engine.runtime.bundle import Bundle
from engine.runtime.choice import BackendChoice
from engine.search.trending import Trending
from engine.serving.canary import Canary
from engine.serving.model import ServedModel
from engine.serving.recommender import Recommender
from schemas.fields import wall_clock_ms
from stream_app.settings import Settings
from stream_app.store.plan import Plan
from stream_app.store.stores import Stores

MEGABYTE = 1 << 20
_TRENDING_SECONDS = 2.0
_CHEAP_TRENDING_EVENTS = 1000


class StoredTrending:
    """Trending from the store, so that every process agrees. It is read only when it is needed."""

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._trending: Trending | None = None
        self._fresh_until = 0.0

    def __call__(self) -> Trending:
        if self._trending is None or time.monotonic() >= self._fresh_until:
            latest = self._stores.events.latest_engagement(wall_clock_ms())
            self._trending = Trending(*latest, self._stores.catalogue.users)
            # In a nearly empty store every event changes it.
            if self._trending.events >= _CHEAP_TRENDING_EVENTS:
                self._fresh_until = time.monotonic() + _TRENDING_SECONDS
        return self._trending

    def drop(self) -> None:
        self._trending = None


def policy_of(settings: Settings) -> Policy:
    return Policy(
        Blend(**settings.weights.model_dump()),
        settings.exclude_seen,
        settings.diversity,
        settings.exploration,
        settings.max_per_creator,
        settings.max_per_category,
    )


def usual_ask(settings: Settings) -> Ask:
    return Ask(settings.list_size, reasons=settings.reasons, queue=settings.queue)


def backend_choice(settings: Settings) -> BackendChoice:
    return BackendChoice(settings.backend, settings.precision, settings.home / "plans")


def served_model(settings: Settings, version: str, bundle: Bundle) -> ServedModel:
    cache_bytes, choice = int(settings.encoding_cache_mb * MEGABYTE), backend_choice(settings)
    return ServedModel(version, bundle, cache_bytes, settings.exclude_seen, choice)


def load_model(settings: Settings, stores: Stores, version: int) -> ServedModel:
    return served_model(settings, str(version), stores.bundles.load(version))


def replay_recommender(settings: Settings, stores: Stores, model: ServedModel) -> Recommender:
    """For past events, about which today's catalogue says nothing."""
    recommender = Recommender(policy_of(settings), StoredTrending(stores))
    recommender.use(model)
    return recommender


def use_plan(recommender: Recommender, plan: Plan, model_of: Callable[[int], ServedModel]) -> None:
    canary = None
    if plan.canary is not None:
        model = model_of(plan.canary) if isinstance(plan.canary, int) else None
        canary = Canary(model, plan.percent)
    recommender.use(None if plan.version is None else model_of(plan.version), canary)


class CurrentRecommender:
    """For a command. A long job follows swaps and takedowns, so that it undoes neither."""

    def __init__(self, settings: Settings, stores: Stores) -> None:
        self._settings, self._stores = settings, stores
        self._recommender = Recommender(policy_of(settings), StoredTrending(stores))
        self._plan: Plan | None = None
        self._catalogue_revision = 0

    def __call__(self) -> Recommender:
        stores, recommender = self._stores, self._recommender
        if (revision := stores.revisions().catalogue) != self._catalogue_revision:
            for page in stores.catalogue.changes(self._catalogue_revision):
                recommender.update_catalogue(page)
            self._catalogue_revision = revision
        if (plan := stores.deployments.current().active) != self._plan:
            use_plan(recommender, plan, partial(load_model, self._settings, stores))
            self._plan = plan
        return recommender
