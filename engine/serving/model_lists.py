"""A model's lists for a batch of users, stage by stage."""

import math
from collections.abc import Sequence

import numpy as np

from engine.history.history import History
from engine.rules.catalogue import LiveCatalogue
from engine.rules.ordering import arrange, within_caps
from engine.rules.policy import Ask, Policy
from engine.rules.resting import Resting
from engine.serving.candidates import candidates, exploration_seeds
from engine.serving.model import ServedModel
from engine.serving.queue import queues
from engine.serving.reasons import add_reasons
from schemas.recommendation import Recommendation, ScoredItem

_SPARE_NEW_CANDIDATES = 1
_MORE_CANDIDATES = 120  # for a user of whose usual ones the caps leave too few


def model_lists(
    model: ServedModel,
    histories: Sequence[History],
    catalogue: LiveCatalogue,
    policy: Policy,
    ask: Ask,
    resting: Resting,
) -> list[Recommendation]:
    count = max(ask.k, model.config.retrieval.candidates)
    lists = _ranked(model, histories, policy, ask, resting, count)
    if policy.has_caps:
        capped = [within_caps(items, catalogue, policy, ask.k) for items in lists]
        lists = [items for items, _ in capped]
        short = [user for user, (_, overflowed) in enumerate(capped) if overflowed]
        again = [histories[user] for user in short]
        wider = (
            _ranked(model, again, policy, ask, resting, count + _MORE_CANDIDATES) if short else []
        )
        for user, items in zip(short, wider, strict=True):
            lists[user], _ = within_caps(items, catalogue, policy, ask.k)
    version, given = model.version, model.facts.scores_given
    served = [
        Recommendation(
            each.user_id, each.sequence, version, "model", each.newest_timestamp, given, items
        )
        for each, items in zip(histories, lists, strict=True)
    ]
    if ask.queue:
        users, permits = model.users(histories), model.items.permits(histories, ask, resting)
        seeds = exploration_seeds(model, histories)
        generated = queues(model, users, permits, seeds, policy.blend, ask.queue)
        for each, queue in zip(served, generated, strict=True):
            each.queue = queue
    return served


def _ranked(
    model: ServedModel,
    histories: Sequence[History],
    policy: Policy,
    ask: Ask,
    resting: Resting,
    count: int,
) -> list[list[ScoredItem]]:
    """The first k items or, for the caps to choose from, all."""
    items = model.items
    users = model.users(histories)  # the encoder
    permits = items.permits(histories, ask, resting)  # the rules
    seeds, new = exploration_seeds(model, histories), _new_candidates(policy, ask)
    chosen = candidates(model, users, permits, seeds, count, new)  # the sources
    found = model.search.describe(users.states, chosen)  # their signals, and the GSU
    scores, attention = model.rank(users, found)  # the ESU and the heads
    order, logs, lengths = arrange(
        items.row_of[chosen],
        model.blended(users.states, chosen, scores, policy.blend),
        items.tables.item_vectors,
        items.centre,
        policy,
        model.unexplored(chosen),
        seeds,
        found.candidates.shape[1] if policy.has_caps else ask.k,
    )
    listed = (np.arange(len(order))[:, None], order)
    item_ids = items.numbers.item_ids[found.candidates[listed]]
    lists = model.heads.scored_items(item_ids, np.exp(logs), scores[listed], lengths)
    if ask.reasons:
        matches = items.numbers.item_ids[found.match_items[listed]]
        for each in zip(lists, histories, matches, attention[listed], strict=True):
            add_reasons(*each)
    return lists


def _new_candidates(policy: Policy, ask: Ask) -> int:
    return math.ceil(ask.k * policy.exploration) + _SPARE_NEW_CANDIDATES
