"""The one way to a list. The worker and every command go through it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import batched, compress, filterfalse
from typing import NamedTuple

import msgspec

from engine.features import UNKNOWN
from engine.history.history import History
from engine.history.interactions import Interactions
from engine.rules.catalogue import Change, LiveCatalogue
from engine.rules.filters import FilterError
from engine.rules.list_rules import Barred, ListRules, excluded_items, joined
from engine.rules.policy import Ask, Policy
from engine.rules.resting import Resting, filled_up, resting_items
from engine.rules.selections import Selections
from engine.search.trending import Ranking, Trending
from engine.serving import fallback, given_items
from engine.serving.canary import Canary
from engine.serving.model import ServedModel
from engine.serving.model_lists import Batch
from schemas.errors import StreamrecError
from schemas.event import Event
from schemas.event_types import EventType
from schemas.recommendation import Recommendation, ScoredItem, Strategy, TaskScores

_SUPPOSED_GAP_MS = 30_000  # between events that a request gives without their times


class _Wanted(NamedTuple):
    """One list for each user of a batch."""

    rules: ListRules
    excluded: Barred
    resting: Resting


class Recommender:
    def __init__(
        self, policy: Policy, trending: Callable[[], Trending], clock: Callable[[], int] = lambda: 0
    ) -> None:
        """`clock` gives the time of anyone's newest event. Without it, each user's own counts."""
        self.policy, self.catalogue = policy, LiveCatalogue()
        self.selections = Selections(self.catalogue)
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

    def is_prepared(self, ask: Ask) -> bool:
        return all(map(self.selections.is_ready, ListRules.filters(ask, ask.policy or self.policy)))

    def prepare(self, ask: Ask) -> None:
        """Lets another thread find the items that pass a list's filters."""
        for condition in ListRules.filters(ask, ask.policy or self.policy):
            self.selections.of(condition)

    def check_surface(self, policy: Policy) -> None:
        """Raises if a surface's filter passes no item, and names a field that none has."""
        if policy.filter and not len(self.selections.of(policy.filter).rows):
            try:
                self.selections.check(policy.filter)
            except FilterError as error:
                raise FilterError(f"the filter of surface {policy.surface}: {error}") from None

    def count(self, interactions: Interactions) -> None:
        """Adds to each model's live counts."""
        for each in self.models:
            each.count(interactions)

    def model_of(self, user_id: str) -> ServedModel | None:
        return self.canary.model if self.canary and self.canary.takes(user_id) else self.model

    def recommend(self, histories: Sequence[History], ask: Ask | int) -> list[Recommendation]:
        """Returns a list for each of some distinct users, in order. A number is its length."""
        return self.recommend_each(histories, [Ask(ask) if isinstance(ask, int) else ask])[0]

    def recommend_each(
        self, histories: Sequence[History], asks: Sequence[Ask]
    ) -> list[list[Recommendation]]:
        """Returns the users' lists for each request, from one pass of the encoder.

        The requests share the context and the related item of the first.
        """
        histories, visitor = self._as_asked(histories, asks[0])
        wanted = self._wanted(histories, asks)
        results = self._lists(histories, wanted, visitor)
        for own, lists in zip(wanted, results, strict=True):
            self._fill_with_resting(histories, own, lists, visitor)
            for each in lists.values():
                each.name(own.rules.policy.surface)
        return [[lists[history.user_id] for history in histories] for lists in results]

    def rank(self, history: History, item_ids: Sequence[str], ask: Ask) -> Recommendation:
        """Returns the first k of the given items in the user's order, with unknown ids last.

        An item that the catalogue, a filter, an exclusion or a dislike rules out is dropped. One
        that the user has merely seen stays, since the caller chose it.
        """
        (history,), _ = self._as_asked([history], ask)
        ((rules, excluded, resting),) = self._wanted([history], [ask])
        allowed = self._allowed(history, item_ids, rules, excluded)
        model = self.model_of(history.user_id)
        if model and history.has_tokens:
            items = model.items.numbers.find(allowed)
            barred, known = joined(excluded, resting), items[items != UNKNOWN]
            ranked = (
                given_items.ranked_items(model, history, known, rules, barred) if len(known) else []
            )
            served = _message(history, model, "model", ranked)
            served.scores_given = model.facts.scores_given
        else:
            ranking, strategy = self._ranking(model, history)
            shares = ranking.shares(allowed)
            known_ids = [each for each in allowed if each in shares or self._knows(each)]
            scored = [ScoredItem(each, shares.get(each, 0.0)) for each in known_ids]
            served = _message(
                history, model, strategy, fallback.by_score(scored, self.catalogue, rules)
            )
        listed = {each.item_id for each in served.items}
        unknown = [ScoredItem(each, 0.0, unknown=True) for each in allowed if each not in listed]
        served.items = (served.items + unknown)[: ask.k]
        served.name(rules.policy.surface)
        return served

    def score(self, history: History, item_ids: Sequence[str]) -> list[TaskScores]:
        """Returns the heads' scores for given items. An unknown user or item gets the prior."""
        if not (model := self.model_of(history.user_id) or self.model):
            raise StreamrecError("no model is active: run `streamrec train --promote`")
        return list(given_items.task_scores(model, history, item_ids))

    def supposing(self, history: History, events: Sequence[Event]) -> History:
        """Returns a copy of a history after some events. One without a time has just happened."""
        present_ms, own_ms = self._clock(), history.newest_timestamp or 0
        gap_ms = _SUPPOSED_GAP_MS if max(present_ms, own_ms) else 0  # a log may have no times
        time = max(own_ms, present_ms - gap_ms * len(events), *(each.timestamp for each in events))
        timed = []
        for event in events:
            time += 0 if event.timestamp else gap_ms
            timed.append(msgspec.structs.replace(event, timestamp=event.timestamp or time))
        return history.extended(timed)

    def resting(self, histories: Iterable[History], policy: Policy | None = None) -> Resting:
        return resting_items(histories, (policy or self.policy).max_ignored, self._clock)

    def _as_asked(
        self, histories: Sequence[History], ask: Ask
    ) -> tuple[Sequence[History], History | None]:
        """For related items, each user has just clicked the item, and so has a new visitor."""
        visitor = None
        if ask.related_to is not None:
            clicks = [
                [Event("", ask.related_to, EventType.CLICK, 0)]
                * (each.current_item != ask.related_to)
                for each in (*histories, History(""))
            ]
            *histories, visitor = map(
                self.supposing, (*histories, History("")), clicks, strict=True
            )
        if ask.context:
            histories = [each.in_context(dict(ask.context)) for each in histories]
        return histories, visitor

    def _wanted(self, histories: Sequence[History], asks: Sequence[Ask]) -> list[_Wanted]:
        clock, wanted = cache(self._clock), []
        for ask in asks:
            policy = ask.policy or self.policy
            if ask.related_to is not None:
                ask = replace(ask, excluded=ask.excluded | {ask.related_to})
            rules = ListRules.of(ask, policy, self.selections)
            resting = resting_items(histories, policy.max_ignored, clock)
            wanted.append(_Wanted(rules, excluded_items(histories, policy, clock), resting))
        return wanted

    def _lists(
        self, histories: Sequence[History], wanted: Sequence[_Wanted], visitor: History | None
    ) -> list[dict[str, Recommendation]]:
        results: list[dict[str, Recommendation]] = [{} for _ in wanted]
        barred = [joined(each.excluded, each.resting) for each in wanted]
        scored, others = self._arms(histories, visitor)
        for model, own in scored.items():
            # A long list has more candidates, so fewer users fit the same memory.
            size = (
                model.backend.users_at_once * 64 // max(64, *(each.rules.ask.k for each in wanted))
            )
            for chunk in batched(own, max(1, size)):
                batch = Batch.encoded(model, chunk, visitor)
                for lists, (rules, *_), items in zip(results, wanted, barred, strict=True):
                    lists |= {
                        each.user_id: each for each in batch.lists(rules, items, self.catalogue)
                    }
        for history in others:
            for lists, (rules, *_), items in zip(results, wanted, barred, strict=True):
                lists[history.user_id] = self._without_model(history, rules, items)
        return results

    def _arms(
        self, histories: Sequence[History], visitor: History | None
    ) -> tuple[dict[ServedModel, list[History]], list[History]]:
        """Returns the users that each model scores, and those that none can."""
        scored, others = defaultdict(list), []
        is_known = visitor is None or self._knows(visitor.item_ids[0])
        for history in histories:
            if (model := self.model_of(history.user_id)) and history.has_tokens and is_known:
                scored[model].append(history)
            else:
                others.append(history)
        return scored, others

    def _fill_with_resting(
        self,
        histories: Sequence[History],
        wanted: _Wanted,
        lists: dict[str, Recommendation],
        visitor: History | None,
    ) -> None:
        ask = wanted.rules.ask
        resting = (each for each in histories if each.user_id in wanted.resting)
        if short := [each for each in resting if _is_short(lists[each.user_id], ask)]:
            (spares,) = self._lists(short, [wanted._replace(resting={})], visitor)
            for user_id, spare in spares.items():
                own = lists[user_id]
                own.items = filled_up(own.items, spare.items, ask.k)
                if spare.queue:
                    own.queue = filled_up(own.queue or [], spare.queue, ask.queue)

    def _without_model(self, history: History, rules: ListRules, barred: Barred) -> Recommendation:
        ask, exclude_seen, model = (
            rules.ask,
            rules.policy.exclude_seen,
            self.model_of(history.user_id),
        )
        bought = set() if rules.policy.decides_purchases else history.bought_items()
        if self.model:
            exclude_seen = self.model.rules.keeps_seen_out(exclude_seen)
            bought = set(filterfalse(self.model.rules.is_bought_again, bought))
        excluded = ask.excluded.union(bought, barred.get(history.user_id, ()))
        ranking, strategy = self._ranking(model, history)
        own_rules, count = (
            replace(rules, ask=replace(ask, excluded=excluded)),
            max(ask.k, ask.queue),
        )
        listed = fallback.ranked(ranking, history, self.catalogue, exclude_seen, own_rules, count)
        served = _message(history, model, strategy, listed[: ask.k])
        served.queue = listed[: ask.queue] if ask.queue else None
        return served

    def _ranking(self, model: ServedModel | None, history: History) -> tuple[Ranking, Strategy]:
        is_holdout = self.model is not None and model is None
        is_new, trending = not (history.has_tokens or is_holdout), self._trending()
        by_profile = trending.for_profile(history.attributes) if is_new else None
        return (by_profile, "profile") if by_profile else (trending.overall, "trending")

    def _allowed(
        self, history: History, item_ids: Sequence[str], rules: ListRules, excluded: Barred
    ) -> list[str]:
        ask, selected = rules.ask, rules.selection.flags if rules.selection else None
        barred = history.disliked_items().union(ask.excluded, excluded.get(history.user_id, ()))
        if rules.policy.exclude_seen:
            barred |= history.seen_items()
        given = [item_id for item_id in dict.fromkeys(item_ids) if item_id not in barred]
        return list(
            compress(
                given, self.catalogue.allowed(given, history.attributes, ask.categories, selected)
            )
        )

    def _knows(self, item_id: str) -> bool:
        numbered = (each.items.numbers.find([item_id])[0] for each in self.models)
        return self.catalogue[item_id].has_record or any(numbered)


def _message(
    history: History, model: ServedModel | None, strategy: Strategy, items: list[ScoredItem]
) -> Recommendation:
    version = model.version if model else None
    return Recommendation(
        history.user_id, history.sequence, version, strategy, history.newest_timestamp, None, items
    )


def _is_short(served: Recommendation, ask: Ask) -> bool:
    return len(served.items) < ask.k or len(served.queue or ()) < ask.queue
