"""The GSU's neighbour lists."""

import numpy as np
import torch

from engine.arrays import Floats, Ints
from engine.serving.index import ItemIndex
from engine.serving.related import as_bytes, directions


def neighbour_lists(vectors: Floats, count: int) -> tuple[Ints, Ints]:
    """Each item's most similar other items by cosine, and the similarities in bytes."""
    unit = directions(vectors)
    index = ItemIndex.build(unit, torch.get_num_threads())
    neighbours = np.zeros((len(vectors), count), np.int32)
    similarities = np.zeros((len(vectors), count), np.uint8)
    for start in range(1, len(vectors), 4096):
        queries = unit[start : start + 4096]
        wanted = min(count + 1, len(vectors) - 1)
        while (found := index.search(queries, wanted, torch.get_num_threads())) is None:
            wanted //= 2
        items, products = found
        itself = items == np.arange(start, start + len(queries))[:, None]
        others = np.argsort(itself, axis=1, kind="stable")[:, : wanted - 1]
        block = np.s_[start : start + len(queries), : wanted - 1]
        neighbours[block] = np.take_along_axis(items, others, 1)
        similarities[block] = as_bytes(np.take_along_axis(products, others, 1))
    return neighbours, similarities
