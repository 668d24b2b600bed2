"""A batch's candidates: the sources' mixture, boosted items, and some that nobody has taken yet."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from engine.arrays import Ints
from engine.features import UNKNOWN
from engine.history.history import History
from engine.rules.list_rules import ListRules
from engine.serving.model import ServedModel, Users
from engine.serving.model_rules import Scope

_MOST_BY_FACTOR = 20  # candidates for a boost with a factor


def exploration_seeds(model: ServedModel, histories: Sequence[History]) -> Ints:
    """Returns a number for each user that changes with each event, and that processes agree on."""
    seeds = np.zeros(len(histories), np.int64)
    if model.items.has_new_items:
        seeds[:] = [zlib.crc32(f"{each.sequence}:{each.user_id}".encode()) for each in histories]
    return seeds


def candidates(
    model: ServedModel, users: Users, scope: Scope, seeds: Ints, count: int, new: int
) -> Ints:
    """Returns `count` for each user and `new` new items, or more of those if others are lacking."""
    found = model.search.candidates(*users, scope.permits, count, scope.among)
    if not model.items.has_new_items:
        return found
    missing = int(np.count_nonzero(found == UNKNOWN, axis=1).max())
    if not new + missing:
        return found
    # The sources may have found the same items, which must not leave a list short.
    asked = new + (count if missing else 0)
    unexplored = model.unexplored(model.items.new_items)
    new_items = model.items.new_candidates(users, scope.permits, seeds, asked, unexplored)
    return model.search.joined([found, new_items], count + new)


def with_boosted(
    model: ServedModel, users: Users, scope: Scope, rules: ListRules, found: Ints
) -> Ints:
    """Adds each boost's best items, since a boost can only lift a candidate."""
    parts, k = [found], rules.ask.k
    for factor, share, selection in rules.boosts:
        if count := max(math.ceil(share * k), min(k, _MOST_BY_FACTOR) * (factor > 1)):
            permits, among = model.rules.narrowed(scope.permits, selection)
            parts.append(model.search.propose("encoder", *users, permits, count, among))
    return model.search.joined(parts, sum(part.shape[1] for part in parts)) if parts[1:] else found
