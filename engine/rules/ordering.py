"""The order of a list: by score, less a discount for likeness, with places kept for new items."""

from collections.abc import Iterable

import numpy as np

from engine.arrays import Floats, Ints
from engine.features import UNKNOWN
from engine.loops import compiled, compiled_sum
from engine.rules.catalogue import LiveCatalogue
from engine.rules.policy import Policy
from schemas.recommendation import ScoredItem

_FULL_DISCOUNT = 5.0  # in logits, for an item just like one above it, at a diversity of 1


@compiled_sum
def _dot(rows: Floats, first: int, second: int) -> np.float32:
    total = np.float32(0)
    for column in range(rows.shape[1]):
        total += rows[first, column] * rows[second, column]
    return total


@compiled
def _best(values: Floats, candidates: Ints, at_least: int) -> int:
    """The column of the highest value among the candidates from a row on, or -1."""
    best, top = -1, -np.inf
    for column in range(len(values)):
        if values[column] > top and candidates[column] >= at_least:
            best, top = column, values[column]
    return best


@compiled
def arrange(
    candidates: Ints,
    logs: Floats,
    item_vectors: Floats,
    centre: Floats,
    diversity: float,
    first_new: int,
    exploration: float,
    seeds: Ints,
    k: int,
) -> tuple[Ints, Floats, Ints]:
    """The columns in their order, the logs of their scores, and each list's length.

    This is maximal marginal relevance. A discount only grows, so a candidate is compared with the
    items above it only when it would otherwise be next.
    """
    users, count = candidates.shape
    order, scores = np.zeros((users, k), np.int64), np.zeros((users, k))
    lengths, compared = np.zeros(users, np.int64), np.zeros(count, np.int64)
    values, scales = np.empty(count), np.empty(count)
    centred = np.empty((count, len(centre)), np.float32)
    for user in range(users):
        own = candidates[user]
        for column in range(count):
            values[column] = -np.inf if own[column] == UNKNOWN else logs[user, column]
            compared[column] = 0
            if diversity:
                for axis in range(len(centre)):
                    centred[column, axis] = item_vectors[own[column], axis] - centre[axis]
                scales[column] = 1 / np.sqrt(_dot(centred, column, column) + 1e-12)
        owed = (seeds[user] & 0xFFFF) / 0x10000  # places, to new items
        for place in range(k):
            best = _best(values, own, 0)
            while best >= 0 and diversity and compared[best] < place:
                for above in order[user, compared[best] : place]:
                    cosine = _dot(centred, best, above) * scales[best] * scales[above]
                    discounted = logs[user, best] - _FULL_DISCOUNT * diversity * cosine
                    values[best] = min(values[best], discounted)
                compared[best] = place
                best = _best(values, own, 0)
            if best < 0:
                break
            scores[user, place], owed = values[best], owed + exploration
            new = _best(values, own, first_new) if place and owed >= 1 else -1
            if new >= 0:
                best = new  # with the score of the item that it goes before
            owed -= own[best] >= first_new
            order[user, place], values[best], lengths[user] = best, -np.inf, place + 1
    return order, scores, lengths


def within_caps(
    items: Iterable[ScoredItem], catalogue: LiveCatalogue, policy: Policy, k: int
) -> tuple[list[ScoredItem], bool]:
    """The first k, and whether items over a cap had to fill the list up."""
    kept: list[ScoredItem] = []
    over: list[ScoredItem] = []
    creators: dict[str | None, int] = {}
    categories: dict[str, int] = {}
    per_creator, per_category = policy.max_per_creator, policy.max_per_category
    for item in items:
        entry = catalogue[item.item_id]
        own = catalogue.category_sets[entry.category_set] if per_category else ()
        is_full = entry.creator and creators.get(entry.creator, 0) == per_creator
        if is_full or (own and per_category in map(categories.get, own)):
            over.append(item)
            continue
        creators[entry.creator] = creators.get(entry.creator, 0) + 1
        for category in own:
            categories[category] = categories.get(category, 0) + 1
        kept.append(item)
        if len(kept) == k:
            return kept, False
    for item in over[: k - len(kept)]:
        item.score = min(item.score, kept[-1].score)
        kept.append(item)
    return kept, bool(over)
