"""A catalogue's texts as vectors, with each item's nearest others."""

from dataclasses import dataclass

import numpy as np

from engine.arrays import Floats, Ints
from engine.features import TEXT_STEPS
from engine.text.encoder import TextEncoder


@dataclass(frozen=True)
class Texts:
    """Each array has a row for each item. Without an encoder, the vectors have no columns."""

    encoder: TextEncoder | None
    digests: Ints
    vectors: Ints
    neighbours: Ints
    similarities: Ints

    @classmethod
    def none(cls, items: int) -> Texts:
        empty = (np.zeros((items, 0), dtype) for dtype in (np.int8, np.int32, np.uint8))
        return cls(None, np.zeros(items, np.uint32), *empty)

    def unit_vectors(self, items: Ints) -> Floats:
        return self.vectors[items] / np.float32(TEXT_STEPS)
