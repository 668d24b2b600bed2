"""A model's lists for a batch of users, stage by stage."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from engine.arrays import Flags, Floats, Ints
from engine.history.history import History
from engine.rules.catalogue import LiveCatalogue
from engine.rules.list_rules import Barred, ListRules
from engine.rules.ordering import arrange, within_caps
from engine.search.search import Found
from engine.serving.candidates import candidates, exploration_seeds, with_boosted
from engine.serving.model import ServedModel, Users
from engine.serving.model_rules import Scope
from engine.serving.queue import queues
from engine.serving.reasons import add_reasons
from engine.serving.related import related_candidates
from schemas.recommendation import Recommendation, ScoredItem

_SPARE_NEW_CANDIDATES = 1
_MORE_CANDIDATES = 120  # for a user of whose usual ones the caps leave too few


class Scored(NamedTuple):
    found: Found
    scores: Floats
    attention: Floats


class Batch:
    """Some users after one pass of the encoder. It holds until the model's next batch."""

    def __init__(
        self, model: ServedModel, histories: Sequence[History], users: Users, visitor: Users | None
    ) -> None:
        self._model, self._histories, self.users, self._visitor = model, histories, users, visitor
        self._seeds = exploration_seeds(model, histories)
        self._scored: dict[object, Scored] = {}  # for surfaces that differ only in their order

    @classmethod
    def encoded(
        cls, model: ServedModel, histories: Sequence[History], visitor: History | None = None
    ) -> Batch:
        """With a visitor, the lists are of items related to the one that the visitor is on."""
        if visitor is None:
            return cls(model, histories, model.users(histories), None)
        everyone = model.users([*histories, visitor])
        return cls(model, histories, everyone.of(np.s_[:-1]), everyone.of(np.s_[-1:]))

    def lists(
        self, rules: ListRules, barred: Barred, catalogue: LiveCatalogue
    ) -> list[Recommendation]:
        model, ask = self._model, rules.ask
        scope = model.rules.scope(self._histories, rules, barred)  # the rules
        lists = self._ordered(rules, self.scored(rules, scope))
        if rules.policy.has_caps:
            lists = self._capped(lists, rules, scope, catalogue)
        version, given = model.version, model.facts.scores_given
        served = [
            Recommendation(
                each.user_id, each.sequence, version, "model", each.newest_timestamp, given, items
            )
            for each, items in zip(self._histories, lists, strict=True)
        ]
        if ask.queue:
            generated = queues(model, self.users, scope, self._seeds, rules.policy.blend, ask.queue)
            for each, queue in zip(served, generated, strict=True):
                each.queue = queue
        return served

    def scored(self, rules: ListRules, scope: Scope, more: int = 0) -> Scored:
        model, users, k = self._model, self.users, rules.ask.k
        count = max(k, model.config.retrieval.candidates) + more
        new = math.ceil(k * rules.policy.exploration) + _SPARE_NEW_CANDIDATES
        key = (
            rules.allowance,
            count,
            new * model.items.has_new_items,
            rules.boosts and (rules.boosts, k),
        )
        if key not in self._scored:
            chosen = self._candidates(scope, count, new)  # the sources
            chosen = with_boosted(model, users, scope, rules, chosen)
            found = model.search.describe(users.states, chosen)  # their signals, and the GSU
            self._scored[key] = Scored(found, *model.rank(users, found))  # the ESU and the heads
        return self._scored[key]

    def log_scores(self, rules: ListRules, items: Ints, scores: Floats) -> Floats:
        """Returns the log of each item's `score`, before any discount for diversity."""
        logs = self._model.blended(self.users.states, items, scores, rules.policy.blend)
        for factor, _, selection in rules.boosts:
            logs += np.float32(math.log(factor)) * self._model.rules.passes(items, selection)
        return logs

    def _candidates(self, scope: Scope, count: int, new: int) -> Ints:
        model, users = self._model, self.users
        if self._visitor is None:
            return candidates(model, users, scope, self._seeds, count, new)
        related = related_candidates(model, self._visitor, users, scope, count)
        if related.all():
            return related
        spares = candidates(model, users, scope, self._seeds, count, 0)
        return model.search.joined([related, spares], count)

    def _ordered(self, rules: ListRules, scored: Scored) -> list[list[ScoredItem]]:
        """Returns the first k items or, for the caps to choose from, all."""
        model, items, (found, scores, attention) = self._model, self._model.items, scored
        chosen, policy = found.candidates, rules.policy
        reserved: list[tuple[float, Flags]] = [
            (share, model.rules.passes(chosen, own)) for _, share, own in rules.boosts if share
        ]
        order, logs, lengths = arrange(
            items.row_of[chosen],
            self.log_scores(rules, chosen, scores),
            items.tables.item_vectors,
            items.centre,
            policy,
            reserved,
            model.unexplored(chosen),
            self._seeds,
            chosen.shape[1] if policy.has_caps else rules.ask.k,
        )
        listed = (np.arange(len(order))[:, None], order)
        item_ids = items.numbers.item_ids[chosen[listed]]
        lists = model.heads.scored_items(item_ids, np.exp(logs), scores[listed], lengths)
        if rules.ask.reasons:
            matches = items.numbers.item_ids[found.match_items[listed]]
            for each in zip(lists, self._histories, matches, attention[listed], strict=True):
                add_reasons(*each)
        return lists

    def _capped(
        self,
        lists: list[list[ScoredItem]],
        rules: ListRules,
        scope: Scope,
        catalogue: LiveCatalogue,
    ) -> list[list[ScoredItem]]:
        capped = [within_caps(items, catalogue, rules.policy, rules.ask.k) for items in lists]
        short = np.flatnonzero([overflowed for _, overflowed in capped])
        if len(short):
            histories = [self._histories[user] for user in short.tolist()]
            again = Batch(self._model, histories, self.users.of(short), self._visitor)
            wider = again._ordered(rules, again.scored(rules, scope.of(short), _MORE_CANDIDATES))
            for user, items in zip(short.tolist(), wider, strict=True):
                capped[user] = within_caps(items, catalogue, rules.policy, rules.ask.k)
        return [items for items, _ in capped]
