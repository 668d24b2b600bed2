"""The one way to a list. The worker and every command go through it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set

from engine.serving.canary import Canary
from engine.serving.history import History
from engine.serving.model import ServedModel
from engine.serving.policy import Policy, ranked_lists, task_columns, trending_list
from engine.serving.trending import Trending
from schemas.errors import StreamrecError
from schemas.recommendation import Recommendation, TaskScores

_SCORED_AT_ONCE = 4096


class Recommender:
    def __init__(self, policy: Policy, trending: Callable[[], Trending]) -> None:
        self.policy = policy
        self.model: ServedModel | None = None
        self.canary: Canary | None = None
        self._trending = trending
        self._unavailable: Set[str] = frozenset()

    @property
    def models(self) -> list[ServedModel]:
        return list(filter(None, [self.model, self.canary.model if self.canary else None]))

    def use(self, model: ServedModel | None, canary: Canary | None = None) -> None:
        self.model, self.canary = model, canary
        self.set_unavailable(self._unavailable)

    def set_unavailable(self, item_ids: Set[str]) -> None:
        self._unavailable = item_ids
        for model in self.models:
            model.search.retrieval.ban(model.vocabulary.items(list(item_ids)))

    def model_of(self, user_id: str) -> ServedModel | None:
        return self.canary.model if self.canary and self.canary.takes(user_id) else self.model

    def recommend(self, histories: Sequence[History], k: int) -> list[Recommendation]:
        """A list for each of some distinct users, in their order."""
        arms: dict[ServedModel | None, list[History]] = defaultdict(list)
        for history in histories:
            arms[self.model_of(history.user_id)].append(history)
        lists = {
            each.user_id: each for model, own in arms.items() for each in self._arm(model, own, k)
        }
        return [lists[history.user_id] for history in histories]

    def _arm(
        self, model: ServedModel | None, histories: Sequence[History], k: int
    ) -> Iterator[Recommendation]:
        if model:
            known = [history for history in histories if history.has_tokens]
            for start in range(0, len(known), model.users_at_once):
                yield from self._from_model(model, known[start : start + model.users_at_once], k)
        if others := [history for history in histories if not (model and history.has_tokens)]:
            yield from self._from_trending(model, others, k)

    def score(self, history: History, item_ids: Sequence[str]) -> list[TaskScores]:
        """The task heads' scores for given items. An unknown user or item gets the prior."""
        if not (model := self.model_of(history.user_id) or self.model):
            raise StreamrecError("no model is active: run `streamrec train --promote`")
        encodings, vectors = model.cache.update([history])
        scored: list[TaskScores] = []
        for start in range(0, len(item_ids), _SCORED_AT_ONCE):
            chunk = item_ids[start : start + _SCORED_AT_ONCE]
            found = model.search.blank(model.vocabulary.items(chunk)[None])
            model.search.fill(found, 0, encodings[0].state)
            scores = model.rank(encodings, vectors, found)
            columns = (next(iter(column)) for column in task_columns(scores, model.facts.tasks))
            scored += map(TaskScores, [history.user_id] * len(chunk), chunk, *columns)
        return scored

    def _from_model(
        self, model: ServedModel, histories: Sequence[History], k: int
    ) -> Iterator[Recommendation]:
        facts = model.facts
        encodings, vectors = model.cache.update(histories)
        states = [encoding.state for encoding in encodings]
        found = model.search.retrieve(states, vectors, max(k, model.config.retrieval.candidates))
        scores = model.rank(encodings, vectors, found)
        blended = self.policy.blend.apply(scores, facts.tasks)
        lists = ranked_lists(
            found.candidates, scores, blended, model.vocabulary.item_ids, facts.tasks, k
        )
        for history, items in zip(histories, lists, strict=True):
            yield Recommendation(
                history.user_id,
                history.sequence,
                model.version,
                "model",
                history.newest_timestamp,
                facts.scores_given,
                items,
            )

    def _from_trending(
        self, model: ServedModel | None, histories: Sequence[History], k: int
    ) -> Iterator[Recommendation]:
        trending = self._trending()
        version = model.version if model else None
        exclude_seen = self.model.exclude_seen if self.model else self.policy.exclude_seen
        for history in histories:
            yield Recommendation(
                history.user_id,
                history.sequence,
                version,
                "trending",
                history.newest_timestamp,
                None,
                trending_list(trending, history, self._unavailable, exclude_seen, k),
            )
