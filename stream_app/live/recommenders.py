"""Joins the Recommender to the stores and the settings."""

from collections.abc import Callable
from functools import partial

from engine.rules.catalogue import Change
from engine.rules.policy import Ask, Policy
from engine.runtime.bundle import Bundle
from engine.runtime.choice import BackendChoice
from engine.search.live_counts import WARM_UP_EVENTS
from engine.search.trending_sample import latest_of_many
from engine.serving.canary import Canary
from engine.serving.model import ServedModel
from engine.serving.recommender import Recommender
from schemas.recommendation import Recommendation
from stream_app.live.requests import Request, check_request
from stream_app.live.trending import StoredTrending
from stream_app.settings import Settings
from stream_app.store.plan import Plan
from stream_app.store.stores import Stores

MEGABYTE = 1 << 20


def policy_of(settings: Settings) -> Policy:
    """Returns the default surface's."""
    policy = settings.ask().policy
    assert policy
    return policy


def backend_choice(settings: Settings) -> BackendChoice:
    return BackendChoice(settings.backend, settings.precision, settings.home / "plans")


def served_model(settings: Settings, version: str, bundle: Bundle) -> ServedModel:
    cache_bytes, choice = int(settings.encoding_cache_mb * MEGABYTE), backend_choice(settings)
    return ServedModel(version, bundle, cache_bytes, policy_of(settings), choice)


def load_model(settings: Settings, stores: Stores, version: int) -> ServedModel:
    """Returns a model whose live counts hold the latest stored events."""
    model = served_model(settings, str(version), stores.bundles.load(version))
    if model.live_counts:
        model.count(latest_of_many(stores.events.latest_interactions, WARM_UP_EVENTS))
    return model


def replay_recommender(settings: Settings, stores: Stores, model: ServedModel) -> Recommender:
    """Returns one without today's catalogue and events, since a replay brings its own."""
    recommender = Recommender(policy_of(settings), StoredTrending(stores))
    recommender.use(model)
    return recommender


def use_plan(recommender: Recommender, plan: Plan, model_of: Callable[[int], ServedModel]) -> None:
    canary = None
    if plan.canary is not None:
        model = model_of(plan.canary) if isinstance(plan.canary, int) else None
        canary = Canary(model, plan.percent)
    recommender.use(None if plan.version is None else model_of(plan.version), canary)


def apply_catalogue_changes(
    stores: Stores, applied: int, apply: Callable[[list[Change]], object]
) -> int:
    """Passes on what has changed since a revision, page by page, and returns the new revision."""
    if (latest := stores.revisions().catalogue) != applied:
        for page in stores.catalogue.changes(applied):
            apply(page)
    return latest


class CurrentRecommender:
    """For a command. A long job follows swaps and takedowns, so that it undoes neither."""

    def __init__(self, settings: Settings, stores: Stores) -> None:
        self._settings, self._stores = settings, stores
        self._recommender = Recommender(
            policy_of(settings), StoredTrending(stores), stores.events.present_ms
        )
        self._plan: Plan | None = None
        self._catalogue_revision = 0

    def __call__(self) -> Recommender:
        stores, recommender = self._stores, self._recommender
        self._catalogue_revision = apply_catalogue_changes(
            stores, self._catalogue_revision, recommender.update_catalogue
        )
        if (plan := stores.deployments.current().active) != self._plan:
            use_plan(recommender, plan, partial(load_model, self._settings, stores))
            self._plan = plan
        return recommender

    def check(self, ask: Ask) -> None:
        check_request(recommender := self(), ask)
        recommender.check_surface(ask.policy or recommender.policy)

    def answer(self, request: Request) -> Recommendation:
        self.check(request.ask)
        (history,) = self._stores.events.histories([request.user_id])
        return request.answer(self._recommender, history)
