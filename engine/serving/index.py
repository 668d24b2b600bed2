"""An HNSW index of the catalogue."""

from pathlib import Path

import hnswlib
import numpy as np

from engine.arrays import Floats, Ints

_LINKS = 16
_BUILD_EFFORT = 100
_REPRODUCIBLE_UP_TO = 50_000  # a build on several threads differs from run to run


class ItemIndex:
    """Inner-product search over all items but the unknown one, row 0."""

    def __init__(self, index: hnswlib.Index) -> None:
        self._index = index

    @classmethod
    def build(cls, vectors: Floats, threads_allowed: int) -> "ItemIndex":
        index = hnswlib.Index("ip", vectors.shape[1])
        index.init_index(len(vectors) - 1, M=_LINKS, ef_construction=_BUILD_EFFORT, random_seed=0)
        threads = 1 if len(vectors) <= _REPRODUCIBLE_UP_TO else threads_allowed
        index.add_items(vectors[1:], np.arange(1, len(vectors)), num_threads=threads)
        return cls(index)

    @classmethod
    def load(cls, path: Path, width: int) -> "ItemIndex":
        """hnswlib crashes on a corrupt file, so verify its checksum first."""
        index = hnswlib.Index("ip", width)
        index.load_index(str(path))
        return cls(index)

    def save(self, path: Path) -> None:
        self._index.save_index(str(path))

    def search(self, queries: Floats, count: int, threads: int = 1) -> tuple[Ints, Floats] | None:
        """Items and their products, best first; None if the graph reaches too few items."""
        try:
            items, distances = self._index.knn_query(queries, k=count, num_threads=threads)
        except RuntimeError:
            return None
        return items.astype(np.int32), 1 - distances
