"""Candidates: the best items for a user's vector that the user may be shown."""

from typing import NamedTuple

import numpy as np

from engine.arrays import Flags, Floats, Ints
from engine.features import TOKEN_ITEM, UNKNOWN
from engine.history.item_set import ABSENT, BARRED, find, may_hold
from engine.history.states import parts
from engine.loops import compiled, compiled_sum
from engine.search.index import ItemIndex

_FIRST_CELLS = 16
_SETTLED = 0.05  # a search ends with a round that changes no more of the candidates than this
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
            scores = vectors @ self._item_vectors.T
            return best_allowed(states, *permits, self._all_items, scores, count)
        cells = self._index.cells_by_promise(vectors)
        return _best_in_cells(states, vectors, cells, *permits, *self._index[1:], count)


@compiled_sum
def _products(rows: Floats, vector: Floats, scores: Floats) -> None:
    for row in range(len(rows)):
        total = np.float32(0)
        for axis in range(len(vector)):
            total += rows[row, axis] * vector[axis]
        scores[row] = total


@compiled
def _best_in_cells(
    states: Ints,
    vectors: Floats,
    cells: Ints,
    rule_of: Ints,
    allowed: Flags,
    exclude_seen: bool,
    starts: Ints,
    items: Ints,
    item_vectors: Floats,
    count: int,
) -> Ints:
    """Each round doubles the cells, so the search goes as far as a user's rules and taste need."""
    chosen = np.zeros((len(states), count), np.int32)
    scores = np.empty(np.diff(starts).max(), np.float32)
    for user in range(len(states)):
        best, own, done = np.full(count, -np.inf, np.float32), chosen[user], 0
        permit = (states[user], rule_of, allowed[user], exclude_seen)
        while done < cells.shape[1]:
            before, end = own.copy(), max(_FIRST_CELLS, 2 * done)
            for cell in cells[user, done:end]:
                rows = slice(starts[cell], starts[cell + 1])
                _products(item_vectors[rows], vectors[user], scores)
                _improve(*permit, items[rows], scores[: rows.stop - rows.start], own, best)
            changed, done = 0, end
            for item in own:
                changed += not holds(before, item)
            if own[-1] != UNKNOWN and changed <= _SETTLED * count:
                break
    return chosen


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
    best = np.full(len(chosen), -np.inf, np.float32)
    _improve(state, rule_of, allowed, exclude_seen, items, scores, chosen, best)
    return int(np.count_nonzero(best > -np.inf))


@compiled
def _improve(
    state: int,
    rule_of: Ints,
    allowed: Flags,
    exclude_seen: bool,
    items: Ints,
    scores: Floats,
    chosen: Ints,
    best: Floats,
) -> None:
    """Puts the items that beat one of the chosen, whose scores are `best`, in their places."""
    tokens, table, bits, _ = parts(state)
    current_item = tokens[-1, TOKEN_ITEM] if len(tokens) else UNKNOWN
    count, found, bar = len(chosen), int(np.count_nonzero(best > -np.inf)), best[-1]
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
