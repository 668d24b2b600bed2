"""Candidates: the best items for a user's vector that the user may be shown."""

from collections.abc import Sequence

import numpy as np

from engine.arrays import Flags, Floats, Ints, compiled
from engine.features import TOKEN_ITEM, UNKNOWN
from engine.serving.index import ItemIndex
from engine.serving.item_set import ABSENT, DISLIKED, find, may_hold
from engine.serving.user_state import UserState

_FETCHED_PER_CANDIDATE = 5  # makes up for excluded items and for the index's misses


class Retrieval:
    def __init__(self, item_vectors: Floats, index: ItemIndex | None, exclude_seen: bool) -> None:
        """Without an index every item is scored, which is faster in a small catalogue."""
        self._item_vectors, self._index, self._exclude_seen = item_vectors, index, exclude_seen
        self._all_items = np.arange(len(item_vectors), dtype=np.int32)
        self.ban(np.empty(0, np.int32))

    def ban(self, items: Ints) -> None:
        """Replaces the items that nobody is shown."""
        banned = np.zeros(len(self._all_items), np.bool_)
        banned[items] = banned[UNKNOWN] = True
        self._banned = banned

    def candidates(self, states: Sequence[UserState], vectors: Floats, count: int) -> Ints:
        """[users, count], best first, padded where a user has too few items left."""
        chosen = np.zeros((len(states), count), np.int32)
        short = list(range(len(states)))
        fetch = count * _FETCHED_PER_CANDIDATE
        while short and self._index and fetch < len(self._all_items):
            if (found := self._index.search(vectors[short], fetch)) is None:
                break
            short = [
                row
                for row, items, scores in zip(short, *found, strict=True)
                if self._choose(states[row], items, scores, chosen[row]) < count
            ]
            fetch *= 4
        if short:
            for row, scores in zip(short, vectors[short] @ self._item_vectors.T, strict=True):
                self._choose(states[row], self._all_items, scores, chosen[row])
        return chosen

    def mix_in(
        self, state: UserState, items: Ints, scores: Floats, count: int, candidates: Ints
    ) -> None:
        """Makes sure that the best few of other `items` are candidates, in place of the last."""
        if count := min(count, len(candidates) // 2):
            _mix_in(self.best(state, items, scores, count), candidates)

    def best(self, state: UserState, items: Ints, scores: Floats, count: int) -> Ints:
        chosen = np.zeros(count, np.int32)
        return chosen[: self._choose(state, items, scores, chosen)]

    def _choose(self, state: UserState, items: Ints, scores: Floats, chosen: Ints) -> int:
        user = (state.tokens, state.length, state.table, state.bits)
        return _best_allowed(*user, self._exclude_seen, self._banned, items, scores, chosen)


@compiled
def _best_allowed(
    tokens: Ints,
    length: int,
    table: Ints,
    bits: Ints,
    exclude_seen: bool,
    banned: Flags,
    items: Ints,
    scores: Floats,
    chosen: Ints,
) -> int:
    current_item = tokens[length - 1, TOKEN_ITEM] if length else UNKNOWN
    count, found = len(chosen), 0
    best = np.empty(count, np.float32)
    bar = np.float32(-np.inf)
    for column in range(len(scores)):
        score = scores[column]
        if not score > bar:
            continue
        item = items[column]
        if banned[item] or item == current_item:
            continue
        if may_hold(bits, item):
            entry = find(table, item)
            if entry != ABSENT and (exclude_seen or table[entry, DISLIKED]):
                continue
        found = min(found + 1, count)
        place = found - 1
        while place and best[place - 1] < score:
            best[place], chosen[place] = best[place - 1], chosen[place - 1]
            place -= 1
        best[place], chosen[place] = score, item
        if found == count:
            bar = best[count - 1]
    return found


@compiled
def _mix_in(items: Ints, candidates: Ints) -> None:
    last = len(candidates) - 1
    for item in items:
        if item not in candidates:
            while candidates[last] in items:
                last -= 1
            candidates[last] = item
