"""The catalogue in cells of like items, so that a search scores only the promising ones."""

import math
from typing import NamedTuple

import numpy as np

from engine.arrays import FloatMatrix, Floats, Ints, IntVector, LongVector

_CELLS_PER_ROOT = 4  # times the square root of the number of items
_SAMPLE_PER_CELL = 32
_ROUNDS = 6
_ROWS_AT_ONCE = 1024
_DEVIATIONS = 2  # how far a cell's best item is expected above its centre


class ItemIndex(NamedTuple):
    """Of all items but the unknown one, row 0. Those of a cell lie together."""

    centres: FloatMatrix  # with one more coordinate, the cell's spread
    starts: LongVector  # of each cell, and the end of the last
    items: IntVector
    vectors: FloatMatrix
    largest_cell: int

    @classmethod
    def of(cls, item_vectors: Floats, cells: Ints) -> ItemIndex:
        items = np.argsort(cells, kind="stable").astype(np.int32) + 1
        vectors, starts = item_vectors[items], np.append(0, np.bincount(cells).cumsum())
        centres = [
            np.append(own.mean(0), np.sqrt(own.var(0).mean()))
            for own in np.split(vectors, starts[1:-1])
        ]
        return cls(
            np.array(centres, np.float32), starts, items, vectors, int(np.diff(starts).max())
        )

    def cells_by_promise(self, users: Floats) -> Ints:
        reach = _DEVIATIONS * np.linalg.norm(users, axis=1, keepdims=True)
        return np.argsort(-np.hstack([users, reach]) @ self.centres.T)


def cluster(item_vectors: Floats) -> Ints:
    """The cell of each item from row 1 on, by k-means on a sample. No cell is empty."""
    vectors = item_vectors[1:]
    count = math.ceil(_CELLS_PER_ROOT * math.sqrt(len(vectors)))
    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[: _SAMPLE_PER_CELL * count]]
    centres = sample[:count]
    for _ in range(_ROUNDS):
        cells = _nearest(sample, centres)
        sums = np.column_stack([np.bincount(cells, axis) for axis in sample.T])
        centres = (sums / np.bincount(cells)[:, None]).astype(np.float32)
    return _nearest(vectors, centres)


def _nearest(vectors: Floats, centres: Floats) -> Ints:
    """Numbered without the centres that are nearest to none."""
    halves = np.square(centres).sum(1) / 2
    nearest = [
        (vectors[start : start + _ROWS_AT_ONCE] @ centres.T - halves).argmax(1)
        for start in range(0, len(vectors), _ROWS_AT_ONCE)
    ]
    return np.unique(np.concatenate(nearest), return_inverse=True)[1].astype(np.int32)
