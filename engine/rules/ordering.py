"""The order of a list: by score, less a discount for likeness, with places kept for new items."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from engine.arrays import (
    DoubleVector,
    FlagCube,
    Flags,
    FlagVector,
    FloatMatrix,
    Floats,
    FloatVector,
    IntMatrix,
    Ints,
    LongMatrix,
    LongVector,
)
from engine.features import UNKNOWN
from engine.loops import compiled, compiled_sum, loop
from engine.rules.catalogue import LiveCatalogue
from engine.rules.policy import Policy
from schemas.recommendation import ScoredItem

_FULL_DISCOUNT = 5.0  # in logits, for an item just like one above it, at a diversity of 1


class Arrangement(NamedTuple):
    """Each user's list."""

    columns: LongMatrix  # [users, k]: the candidates in their order
    logs: FloatMatrix  # of their scores
    lengths: LongVector


class _Scratch(NamedTuple):
    """A value for each of one user's candidates."""

    values: FloatVector  # the log of its score, less its discount so far
    compared: LongVector  # with how many of the items above it
    directions: FloatMatrix
    owed: DoubleVector  # places, for each share


def arrange(
    candidates: Ints,
    logs: Floats,
    item_vectors: Floats,
    centre: Floats,
    policy: Policy,
    reserved: Sequence[tuple[float, Flags]],
    is_new: Flags,
    seeds: Ints,
    k: int,
) -> Arrangement:
    """Orders by maximal marginal relevance, and keeps a share of the places for new items.

    `reserved` has further shares, each with the candidates that may take its places.
    """
    users, count = candidates.shape
    arranged = Arrangement(
        np.zeros((users, k), np.int64), np.zeros((users, k), np.float32), np.zeros(users, np.int64)
    )
    scratch = _Scratch(
        np.empty(count, np.float32),
        np.empty(count, np.int64),
        np.empty((count, len(centre)), np.float32),
        np.empty(1 + len(reserved)),
    )
    shares = np.array([*(share for share, _ in reserved), policy.exploration], float)
    members = np.array([*(flags for _, flags in reserved), is_new])
    discount = _FULL_DISCOUNT * policy.diversity
    _arrange(
        candidates, logs, item_vectors, centre, discount, members, shares, seeds, scratch, arranged
    )
    return arranged


@compiled_sum
def dot(first: FloatVector, second: FloatVector) -> np.float32:
    total = np.float32(0)
    for axis in range(len(first)):
        total += first[axis] * second[axis]
    return total


@compiled
def direction_of(vector: FloatVector, centre: FloatVector, direction: FloatVector) -> None:
    for axis in range(len(centre)):
        direction[axis] = vector[axis] - centre[axis]
    scale = np.float32(1 / np.sqrt(dot(direction, direction) + 1e-12))
    for axis in range(len(centre)):
        direction[axis] *= scale


@compiled
def _best(values: FloatVector) -> int:
    """Returns the column of the highest value, or -1 if no candidate is left."""
    best, top = -1, np.float32(-np.inf)
    for column in range(len(values)):
        best = column if values[column] > top else best
        top = max(top, values[column])
    return best


@compiled
def _best_member(values: FloatVector, is_member: FlagVector) -> int:
    best, top = -1, np.float32(-np.inf)
    for column in range(len(values)):
        if is_member[column] and values[column] > top:
            best, top = column, values[column]
    return best


@compiled
def _settled(
    best: int,
    place: int,
    values: FloatVector,
    members: FlagCube,
    user: int,
    shares: DoubleVector,
    owed: DoubleVector,
) -> int:
    """Returns who takes a place: the best candidate, or the best of a share that is owed one.

    The last share is that of the new items, which never take the first place.
    """
    chosen = -1
    for share in range(len(shares)):
        owed[share] += shares[share]
        if chosen < 0 and owed[share] >= 1 and (place or share < len(shares) - 1):
            chosen = _best_member(values, members[share, user])
    chosen = best if chosen < 0 else chosen
    for share in range(len(shares)):
        owed[share] -= members[share, user, chosen]
    return chosen


@loop
def _arrange(
    candidates: IntMatrix,
    logs: FloatMatrix,
    item_vectors: FloatMatrix,
    centre: FloatVector,
    discount: float,
    members: FlagCube,
    shares: DoubleVector,
    seeds: LongVector,
    scratch: _Scratch,
    arranged: Arrangement,
) -> None:
    """A discount only grows, so a candidate is compared with the items above it only when it
    would otherwise be next."""
    values, compared, directions, owed = scratch
    for user in range(len(candidates)):
        own, order = candidates[user], arranged.columns[user]
        for column in range(len(own)):
            values[column] = -np.inf if own[column] == UNKNOWN else logs[user, column]
            compared[column] = 0
            if discount:
                direction_of(item_vectors[own[column]], centre, directions[column])
        owed[:] = 0.5  # so that a share is rounded to the nearest number of places
        owed[len(owed) - 1] = (seeds[user] & 0xFFFF) / 0x10000
        for place in range(len(order)):
            best = _best(values)
            while best >= 0 and discount and compared[best] < place:
                before = values[best]
                for above in range(compared[best], place):
                    cosine = dot(directions[best], directions[order[above]])
                    values[best] = min(values[best], logs[user, best] - discount * cosine)
                compared[best] = place
                if values[best] < before:
                    best = _best(values)
            if best < 0:
                break
            arranged.logs[user, place] = values[best]  # which an item that goes before it takes
            best = _settled(best, place, values, members, user, shares, owed)
            order[place], values[best], arranged.lengths[user] = best, -np.inf, place + 1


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
        own = entry.categories if per_category else ()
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
