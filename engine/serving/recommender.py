"""The one way to a list. The worker and every command go through it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse, islice

from engine.history.history import History
from engine.history.interactions import Interactions
from engine.rules.catalogue import Change, LiveCatalogue
from engine.rules.ordering import within_caps
from engine.rules.policy import Ask, Policy
from engine.rules.resting import Resting, filled_up, resting_items
from engine.search.trending import Trending
from engine.serving import fallback
from engine.serving.canary import Canary
from engine.serving.model import ServedModel
from engine.serving.model_lists import model_lists
from schemas.errors import StreamrecError
from schemas.recommendation import Recommendation, TaskScores

_SCORED_AT_ONCE = 4096


class Recommender:
    def __init__(
        self, policy: Policy, trending: Callable[[], Trending], clock: Callable[[], int] = lambda: 0
    ) -> None:
        """`clock` gives the time of anyone's newest event. Without it, each user's own counts."""
        self.policy, self.catalogue = policy, LiveCatalogue()
        self.model: ServedModel | None = None
        self.canary: Canary | None = None
        self._trending, self._clock = trending, clock

    @property
    def models(self) -> list[ServedModel]:
        return list(filter(None, [self.model, self.canary.model if self.canary else None]))

    def use(self, model: ServedModel | None, canary: Canary | None = None) -> None:
        self.model, self.canary = model, canary
        for each in self.models:
            each.apply_catalogue(self.catalogue)

    def prepare_catalogue(self, changes: Sequence[Change]) -> None:
        """Lets another thread take the slow part of `update_catalogue` off the scoring one."""
        for each in self.models:
            each.items.prepare(changes)

    def update_catalogue(self, changes: Iterable[Change]) -> None:
        self.catalogue.apply(changes)
        self.use(self.model, self.canary)

    def count(self, interactions: Interactions) -> None:
        """Adds to each model's live counts."""
        for each in self.models:
            each.count(interactions)

    def model_of(self, user_id: str) -> ServedModel | None:
        return self.canary.model if self.canary and self.canary.takes(user_id) else self.model

    def recommend(self, histories: Sequence[History], ask: Ask | int) -> list[Recommendation]:
        """A list for each of some distinct users, in their order. A number is its length."""
        ask = Ask(ask) if isinstance(ask, int) else ask
        resting = self.resting(histories)
        lists = self._lists(histories, ask, resting)
        if short := [
            each
            for each in histories
            if each.user_id in resting and _is_short(lists[each.user_id], ask)
        ]:
            for user_id, spare in self._lists(short, ask, {}).items():
                own = lists[user_id]
                own.items = filled_up(own.items, spare.items, ask.k)
                if spare.queue:
                    own.queue = filled_up(own.queue or [], spare.queue, ask.queue)
        return [lists[history.user_id] for history in histories]

    def resting(self, histories: Iterable[History]) -> Resting:
        return resting_items(histories, self.policy.max_ignored, self._clock)

    def score(self, history: History, item_ids: Sequence[str]) -> list[TaskScores]:
        """The task heads' scores for given items. An unknown user or item gets the prior."""
        if not (model := self.model_of(history.user_id) or self.model):
            raise StreamrecError("no model is active: run `streamrec train --promote`")
        users = model.users([history])
        scored: list[TaskScores] = []
        for start in range(0, len(item_ids), _SCORED_AT_ONCE):
            chunk = item_ids[start : start + _SCORED_AT_ONCE]
            found = model.search.describe(users.states, model.items.numbers.find(chunk)[None])
            scores = model.rank(users, found).scores
            scored += model.heads.task_scores(history.user_id, chunk, scores)
        return scored

    def _lists(
        self, histories: Sequence[History], ask: Ask, resting: Resting
    ) -> dict[str, Recommendation]:
        arms: dict[ServedModel | None, list[History]] = defaultdict(list)
        for history in histories:
            arms[self.model_of(history.user_id)].append(history)
        return {
            each.user_id: each
            for model, own in arms.items()
            for each in self._arm(model, own, ask, resting)
        }

    def _arm(
        self, model: ServedModel | None, histories: Sequence[History], ask: Ask, resting: Resting
    ) -> Iterator[Recommendation]:
        known = [history for history in histories if history.has_tokens] if model else []
        if model:
            # A long list has more candidates, so fewer users fit the same memory.
            size = max(1, model.backend.users_at_once * 64 // max(64, ask.k))
            for start in range(0, len(known), size):
                chunk = known[start : start + size]
                yield from model_lists(model, chunk, self.catalogue, self.policy, ask, resting)
        if len(known) < len(histories):
            trending = self._trending()
            for history in histories:
                if not (model and history.has_tokens):
                    own = ask
                    if item_ids := resting.get(history.user_id):
                        own = replace(ask, excluded=ask.excluded.union(item_ids))
                    yield self._without_model(model, history, trending, own)

    def _without_model(
        self, model: ServedModel | None, history: History, trending: Trending, ask: Ask
    ) -> Recommendation:
        is_holdout = self.model is not None and model is None
        is_new = not (history.has_tokens or is_holdout)
        by_profile = trending.for_profile(history.attributes) if is_new else None
        exclude_seen = self.model.exclude_seen if self.model else self.policy.exclude_seen
        bought = history.bought_items()
        if self.model:
            bought = set(filterfalse(self.model.items.is_bought_again, bought))
        ask = replace(ask, excluded=ask.excluded | bought)
        items = fallback.permitted(
            by_profile or trending, history, self.catalogue, exclude_seen, ask
        )
        wanted = max(ask.k, ask.queue)
        if self.policy.has_caps:
            listed, _ = within_caps(items, self.catalogue, self.policy, wanted)
        else:
            listed = list(islice(items, wanted))
        return Recommendation(
            history.user_id,
            history.sequence,
            model.version if model else None,
            "profile" if by_profile else "trending",
            history.newest_timestamp,
            None,
            listed[: ask.k],
            listed[: ask.queue] if ask.queue else None,
        )


def _is_short(served: Recommendation, ask: Ask) -> bool:
    return len(served.items) < ask.k or len(served.queue or ()) < ask.queue
