"""An HNSW index of the catalogue."""

from pathlib import Path

import hnswlib
import numpy as np

from engine.arrays import Floats, Ints

_LINKS = 16
_BUILD_EFFORT = 100
_REPRODUCIBLE_UP_TO = 50_000  # a build on several threads differs from run to run


class ItemIndex:
    """Inner-product search over all items but the unknown one, row 0.

    One more coordinate gives all items the same length, so that the nearest have the largest
    products. A graph that is linked by the products themselves never reaches some of the items.
    """

    def __init__(self, index: hnswlib.Index) -> None:
        self._index = index

    @classmethod
    def for_candidates(cls, vectors: Floats, threads_allowed: int) -> "ItemIndex":
        """Centring changes no user's ranking, and makes a graph that is easier to search."""
        return cls.build(vectors - vectors[1:].mean(0), threads_allowed, 2 * _LINKS)

    @classmethod
    def build(cls, vectors: Floats, threads_allowed: int, links: int = _LINKS) -> "ItemIndex":
        index, squares = hnswlib.Index("l2", vectors.shape[1] + 1), np.square(vectors[1:]).sum(1)
        index.init_index(len(squares), M=links, ef_construction=_BUILD_EFFORT, random_seed=0)
        threads = 1 if len(vectors) <= _REPRODUCIBLE_UP_TO else threads_allowed
        lifted = np.column_stack([vectors[1:], np.sqrt(squares.max() - squares)])
        index.add_items(lifted, np.arange(1, len(vectors)), num_threads=threads)
        return cls(index)

    @classmethod
    def load(cls, path: Path, width: int, effort: int) -> "ItemIndex":
        """hnswlib crashes on a corrupt file, so verify its checksum first."""
        index = hnswlib.Index("l2", width + 1)
        index.load_index(str(path))
        return cls(index).with_effort(effort)

    def with_effort(self, effort: int) -> "ItemIndex":
        """How many items a search keeps in hand."""
        self._index.set_ef(effort)
        return self

    def save(self, path: Path) -> None:
        self._index.save_index(str(path))

    def search(self, queries: Floats, count: int, threads: int = 1) -> tuple[Ints, Floats] | None:
        """Items and scores, best first; None if the graph reaches too few items.

        A score rises with the product, and is the cosine where all vectors have length 1.
        """
        try:
            items, distances = self._index.knn_query(
                np.pad(queries, ((0, 0), (0, 1))), count, threads
            )
        except RuntimeError:
            return None
        return items.astype(np.int32), 1 - distances / 2
