"""Candidates: the best items for a user's vector that the user may be shown."""

from typing import NamedTuple

import numpy as np

from engine.arrays import Flags, Floats, Ints
from engine.features import TOKEN_ITEM, UNKNOWN
from engine.loops import compiled
from engine.serving.index import ItemIndex
from engine.serving.item_set import ABSENT, BARRED, find, may_hold
from engine.serving.user_state import parts

_WIDER_SEARCHES = (3, 12, 48)  # for a user who may not be shown most of what the index finds
_BLOCK = 32


class Permits(NamedTuple):
    """Whether a user may be shown an item, but for what their own history says."""

    rule_of: Ints  # for each item
    allowed: Flags  # [users, rules]
    exclude_seen: bool

    @classmethod
    def without_rules(cls, items: int, exclude_seen: bool) -> "Permits":
        """For one user."""
        return cls(np.zeros(items, np.int32), np.ones((1, 1), np.bool_), exclude_seen)

    def of(self, users: Ints | slice) -> "Permits":
        return Permits(self.rule_of, self.allowed[users], self.exclude_seen)


class Retrieval:
    def __init__(self, item_vectors: Floats, index: ItemIndex | None) -> None:
        """Without an index every item is scored, which is faster in a small catalogue."""
        self._item_vectors, self._index = item_vectors, index
        self._all_items = np.arange(len(item_vectors), dtype=np.int32)[None]

    def candidates(self, states: Ints, vectors: Floats, permits: Permits, count: int) -> Ints:
        """[users, count], best first, padded where a user has too few items left."""
        if self._index is None:
            return self._exact(states, vectors, permits, count)
        chosen, short = np.zeros((len(states), count), np.int32), np.arange(len(states))
        for factor in _WIDER_SEARCHES:
            found = self._index.search(vectors[short], factor * count)
            if found is None:
                break
            chosen[short] = best_allowed(states[short], *permits.of(short), *found, count)
            if not len(short := short[chosen[short, -1] == UNKNOWN]):
                return chosen
        for user in short[:, None]:  # one at a time, since a row of scores may take megabytes
            chosen[user] = self._exact(states[user], vectors[user], permits.of(user), count)
        return chosen

    def _exact(self, states: Ints, vectors: Floats, permits: Permits, count: int) -> Ints:
        scores = vectors @ self._item_vectors.T
        return best_allowed(states, *permits, self._all_items, scores, count)


@compiled
def best_allowed(
    states: Ints,
    rule_of: Ints,
    allowed: Flags,
    exclude_seen: bool,
    items: Ints,
    scores: Floats,
    count: int,
) -> Ints:
    """`items` has a row for each user, or one for all."""
    chosen = np.zeros((len(states), count), np.int32)
    for user in range(len(states)):
        own = items[min(user, len(items) - 1)]
        choose(states[user], rule_of, allowed[user], exclude_seen, own, scores[user], chosen[user])
    return chosen


@compiled
def _beats(scores: Floats, bar: np.float32) -> bool:
    """Without an early exit, so that it compiles to vector instructions."""
    better = False
    for column in range(len(scores)):
        better |= scores[column] > bar
    return better


@compiled
def choose(
    state: int,
    rule_of: Ints,
    allowed: Flags,
    exclude_seen: bool,
    items: Ints,
    scores: Floats,
    chosen: Ints,
) -> int:
    tokens, table, bits, _ = parts(state)
    current_item = tokens[-1, TOKEN_ITEM] if len(tokens) else UNKNOWN
    count, found = len(chosen), 0
    best = np.empty(count, np.float32)
    bar = np.float32(-np.inf)
    for start in range(0, len(scores), _BLOCK):
        block = scores[start : start + _BLOCK]
        if not _beats(block, bar):
            continue
        for column in range(len(block)):
            score = block[column]
            if not score > bar:
                continue
            item = items[start + column]
            if item in (UNKNOWN, current_item) or not allowed[rule_of[item]]:
                continue
            if may_hold(bits, item):
                entry = find(table, item)
                if entry != ABSENT and (exclude_seen or table[entry, BARRED]):
                    continue
            found = min(found + 1, count)
            place = found - 1
            while place > 0 and best[place - 1] < score:
                best[place], chosen[place] = best[place - 1], chosen[place - 1]
                place -= 1
            best[place], chosen[place] = score, item
            if found == count:
                bar = best[count - 1]
    return found


@compiled
def holds(items: Ints, item: int) -> bool:
    held = False
    for place in range(len(items)):
        held |= items[place] == item
    return held


@compiled
def mix_in(items: Ints, candidates: Ints) -> None:
    """Makes sure that the items are candidates, in place of the last."""
    last = len(candidates) - 1
    for item in items:
        if not holds(candidates, item):
            while holds(items, candidates[last]):
                last -= 1
            candidates[last] = item
