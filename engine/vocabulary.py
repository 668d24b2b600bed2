from collections.abc import Mapping, Sequence
from itertools import repeat

import msgspec
import numpy as np

from engine.arrays import Ints
from engine.features import MAX_ATTRIBUTES, UNKNOWN


class Names(msgspec.Struct):
    """What each index of a model stands for. Index 0, the unknown, is not listed."""

    items: list[str]
    labels: list[str]
    attributes: list[tuple[str, str]]


class Vocabulary:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.item_ids = np.array(["", *names.items], object)
        self._items = {item_id: index for index, item_id in enumerate(names.items, 1)}
        self._attributes = {pair: index for index, pair in enumerate(names.attributes, 1)}

    def __len__(self) -> int:
        return len(self.item_ids)

    def items(self, item_ids: Sequence[str]) -> Ints:
        return np.fromiter(map(self._items.get, item_ids, repeat(UNKNOWN)), np.int32, len(item_ids))

    def profile(self, attributes: Mapping[str, str]) -> Ints:
        known = sorted(filter(None, map(self._attributes.get, attributes.items())))
        return np.array(known + [UNKNOWN] * (MAX_ATTRIBUTES - len(known)), np.int32)
