"""The catalogue's HNSW indexes: one for candidates, one for the GSU's neighbour lists."""

from pathlib import Path

import hnswlib
import numpy as np

from engine.arrays import Floats, Ints
from engine.serving.gsu import as_bytes, directions

_LINKS = 16
_BUILD_EFFORT = 100
_REPRODUCIBLE_UP_TO = 50_000  # a build on several threads differs from run to run


class ItemIndex:
    """Inner-product search over all items but the unknown one, row 0."""

    def __init__(self, index: hnswlib.Index) -> None:
        self._index = index

    @classmethod
    def build(cls, vectors: Floats) -> "ItemIndex":
        index = hnswlib.Index("ip", vectors.shape[1])
        index.init_index(len(vectors) - 1, M=_LINKS, ef_construction=_BUILD_EFFORT, random_seed=0)
        threads = 1 if len(vectors) <= _REPRODUCIBLE_UP_TO else -1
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


def neighbour_lists(vectors: Floats, count: int) -> tuple[Ints, Ints]:
    """Each item's most similar other items by cosine, and the similarities in bytes."""
    unit = directions(vectors)
    index = ItemIndex.build(unit)
    neighbours = np.zeros((len(vectors), count), np.int32)
    similarities = np.zeros((len(vectors), count), np.uint8)
    for start in range(1, len(vectors), 4096):
        queries = unit[start : start + 4096]
        wanted = min(count + 1, len(vectors) - 1)
        while (found := index.search(queries, wanted, threads=-1)) is None:
            wanted //= 2
        items, products = found
        itself = items == np.arange(start, start + len(queries))[:, None]
        others = np.argsort(itself, axis=1, kind="stable")[:, : wanted - 1]
        block = np.s_[start : start + len(queries), : wanted - 1]
        neighbours[block] = np.take_along_axis(items, others, 1)
        similarities[block] = as_bytes(np.take_along_axis(products, others, 1))
    return neighbours, similarities
