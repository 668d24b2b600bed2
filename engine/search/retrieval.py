"""Candidates: the best items for a user's vector that the user may be shown."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from engine.arrays import FloatMatrix, Floats, FloatVector, IntMatrix, Ints, IntVector, LongMatrix
from engine.features import UNKNOWN
from engine.history.states import States, state_of
from engine.loops import compiled_sum, loop
from engine.rules.permits import Permits, holds
from engine.search.exact import ExactSearch
from engine.search.index import ItemIndex
from engine.search.selection import LOWEST, best_allowed, improve

_FIRST_CELLS = 16
_SETTLED = 0.05  # a search ends with a round that changes no more of the candidates than this
_FETCHED_AT_ONCE = 1 << 22  # items, from a device
_FIRST_SPARES, _WIDENING = 88, 8

TopItems = Callable[[Floats, int], tuple[Ints, Floats]]
"""Gives so many items with the highest scores for each vector, best first, and the scores."""


class Retrieval:
    def __init__(
        self, item_vectors: Floats, index: ItemIndex | None, top_items: TopItems | None = None
    ) -> None:
        """A device's `top_items` is exact at any size. Without it, an index is used if given."""
        self._item_vectors, self._index, self._top_items = item_vectors, index, top_items
        self._exact = ExactSearch(item_vectors)

    def candidates(self, states: States, vectors: Floats, permits: Permits, count: int) -> Ints:
        """Returns [users, count], best first, padded where a user has too few items left."""
        if self._top_items:
            return self._on_device(self._top_items, states, vectors, permits, count)
        if self._index:
            return _from_cells(self._index, states, vectors, permits, count)
        return self._exact.candidates(states, vectors, permits, count)

    def _on_device(
        self, top_items: TopItems, states: States, vectors: Floats, permits: Permits, count: int
    ) -> Ints:
        """The rules are applied here. A user of whose top items they leave too few gets more."""
        chosen = np.zeros((states.users, count), np.int32)
        short, asked, items = (
            np.arange(states.users),
            count + _FIRST_SPARES,
            len(self._item_vectors),
        )
        while len(short):
            asked = min(asked, items)
            for users in np.array_split(
                short, min(len(short), 1 + len(short) * asked // _FETCHED_AT_ONCE)
            ):
                top = top_items(vectors[users], asked)
                chosen[users] = best_allowed(states.of(users), permits.of(users), *top, count)
            if asked == items:
                break
            short, asked = short[chosen[short, -1] == UNKNOWN], asked * _WIDENING
        return chosen


class _Scratch(NamedTuple):
    cell_scores: FloatVector
    best: FloatVector
    before: IntVector  # the chosen items before a round


def _from_cells(
    index: ItemIndex, states: States, vectors: Floats, permits: Permits, count: int
) -> Ints:
    chosen = np.zeros((states.users, count), np.int32)
    scratch = _Scratch(
        np.empty(index.largest_cell, np.float32),
        np.empty(count, np.float32),
        np.empty(count, np.int32),
    )
    _search_cells(states, permits, vectors, index.cells_by_promise(vectors), index, scratch, chosen)
    return chosen


@compiled_sum
def _products(rows: FloatMatrix, vector: FloatVector, scores: FloatVector) -> None:
    for row in range(len(rows)):
        total = np.float32(0)
        for axis in range(len(vector)):
            total += rows[row, axis] * vector[axis]
        scores[row] = total


@loop
def _search_cells(
    states: States,
    permits: Permits,
    vectors: FloatMatrix,
    cells: LongMatrix,
    index: ItemIndex,
    scratch: _Scratch,
    chosen: IntMatrix,
) -> None:
    """Each round doubles the cells, so the search goes as far as a user's rules and taste need."""
    for user in range(len(chosen)):
        state, own, done = state_of(states, user), chosen[user], 0
        scratch.best[:] = LOWEST
        while done < cells.shape[1]:
            end = min(max(_FIRST_CELLS, 2 * done), cells.shape[1])
            for place in range(len(own)):
                scratch.before[place] = own[place]
            for turn in range(done, end):
                start, stop = index.starts[cells[user, turn]], index.starts[cells[user, turn] + 1]
                scores = scratch.cell_scores[: stop - start]
                _products(index.vectors[start:stop], vectors[user], scores)
                improve(permits, user, state, index.items[start:stop], scores, own, scratch.best)
            changed, done = 0, end
            for place in range(len(own)):
                changed += not holds(scratch.before, own[place])
            if own[-1] != UNKNOWN and changed <= _SETTLED * len(own):
                break
