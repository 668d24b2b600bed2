"""A batch's candidates: the sources' mixture, and some of the items that nobody has taken yet."""

import zlib
from collections.abc import Sequence

import numpy as np

from engine.arrays import Ints
from engine.features import UNKNOWN
from engine.history.history import History
from engine.rules.permits import Permits
from engine.serving.model import ServedModel, Users


def exploration_seeds(model: ServedModel, histories: Sequence[History]) -> Ints:
    """Returns a number for each user that changes with each event, and that processes agree on."""
    seeds = np.zeros(len(histories), np.int64)
    if model.items.has_new_items:
        seeds[:] = [zlib.crc32(f"{each.sequence}:{each.user_id}".encode()) for each in histories]
    return seeds


def candidates(
    model: ServedModel, users: Users, permits: Permits, seeds: Ints, count: int, new: int
) -> Ints:
    """Returns `count` for each user and `new` new items, or more of those if others are lacking."""
    found = model.search.candidates(*users, permits, count)
    if not model.items.has_new_items:
        return found
    missing = int(np.count_nonzero(found == UNKNOWN, axis=1).max())
    if not new + missing:
        return found
    # The sources may have found the same items, which must not leave a list short.
    asked = new + (count if missing else 0)
    unexplored = model.unexplored(model.items.new_items)
    new_items = model.items.new_candidates(users, permits, seeds, asked, unexplored)
    return model.search.joined([found, new_items], count + new)
