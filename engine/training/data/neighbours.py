"""Items' neighbour lists, from an HNSW index of the catalogue."""

import hnswlib
import numpy as np
import torch

from engine.arrays import Array, Floats, Ints
from engine.search.related import as_bytes, directions

_LINKS = 16
_BUILD_EFFORT = 100
_REPRODUCIBLE_UP_TO = 50_000  # a build on several threads differs from run to run


def neighbour_lists(vectors: Array, trained: Ints, count: int) -> tuple[Ints, Ints]:
    """Returns each trained item's most similar others by cosine, and the similarities in bytes."""
    unit = directions(vectors.astype(np.float32, copy=False))
    index = _index(unit[trained], trained)
    neighbours = np.zeros((len(vectors), count), np.int32)
    similarities = np.zeros((len(vectors), count), np.uint8)
    for own in np.array_split(trained, 1 + len(trained) // 4096):
        items, products = _search(index, unit[own], min(count + 1, len(trained)))
        found = items.shape[1] - 1
        others = np.argsort(items == own[:, None], axis=1, kind="stable")[:, :found]
        neighbours[own, :found] = np.take_along_axis(items, others, 1)
        similarities[own, :found] = as_bytes(np.take_along_axis(products, others, 1))
    return neighbours, similarities


def _index(unit: Floats, items: Ints) -> hnswlib.Index:
    index = hnswlib.Index("ip", unit.shape[1])
    index.init_index(len(unit), M=_LINKS, ef_construction=_BUILD_EFFORT, random_seed=0)
    threads = 1 if len(unit) <= _REPRODUCIBLE_UP_TO else torch.get_num_threads()
    index.add_items(unit, items, num_threads=threads)
    return index


def _search(index: hnswlib.Index, queries: Floats, count: int) -> tuple[Ints, Floats]:
    """Items and cosines, best first."""
    try:
        items, distances = index.knn_query(queries, count, torch.get_num_threads())
    except RuntimeError:  # among many equal vectors, the graph reaches too few
        return _search(index, queries, count // 2)
    return items.astype(np.int32), 1 - distances
