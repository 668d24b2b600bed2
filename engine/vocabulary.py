import math
import sys
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat

import msgspec
import numpy as np

from engine.arrays import Ints
from engine.features import MAX_ATTRIBUTES, UNKNOWN
from schemas.catalogue import ItemAttribute

_LONGEST_LABEL = 100  # characters
_MOST_VALUES = 6  # of one attribute


class Names(msgspec.Struct):
    """What each index of a model stands for. Index 0, the unknown, is not listed."""

    items: list[str]
    labels: list[str]
    attributes: list[tuple[str, str]]
    situations: list[tuple[str, str]] = []
    item_attributes: dict[str, list[float]] = {}  # each with the edges of its ranges, if any

    @property
    def category_labels(self) -> int:
        """How many there are. Labels are sorted, so they come first."""
        return sum(label.startswith("category:") for label in self.labels)


def content_labels(
    duration_ms: float | None,
    creator: str | None,
    categories: Iterable[str],
    attributes: Mapping[str, ItemAttribute],
    chosen: Mapping[str, list[float]],
) -> list[str]:
    """`chosen` has the attributes that the model reads."""
    labels = [f"length:{int(math.log2(1 + duration_ms / 1000))}"] if duration_ms else []
    labels += [f"creator:{creator}"] if creator else []
    labels += [f"category:{category}" for category in dict.fromkeys(categories)]
    for name, edges in chosen.items():
        labels += attribute_labels(name, attributes[name], edges) if name in attributes else []
    return labels


def attribute_labels(name: str, value: ItemAttribute, edges: Sequence[float]) -> list[str]:
    if isinstance(value, str | bool | list):
        texts = [str(each).casefold() for each in (value if isinstance(value, list) else [value])]
        short = dict.fromkeys(text for text in texts if len(text) <= _LONGEST_LABEL)
        return [f"field:{name}={text}" for text in short][:_MOST_VALUES]
    return [f"field:{name}#{bisect_left(edges, value)}" if edges else f"field:{name}={value:g}"]


class Vocabulary:
    def __init__(self, names: Names) -> None:
        # Histories and the catalogue then share these strings, and a lookup compares no text.
        names.items[:] = map(sys.intern, names.items)
        self.names = names
        self.item_ids = np.array(["", *names.items], object)
        self._items = {item_id: index for index, item_id in enumerate(names.items, 1)}
        self._labels = {label: index for index, label in enumerate(names.labels, 1)}
        self._attributes = {pair: index for index, pair in enumerate(names.attributes, 1)}

    def __len__(self) -> int:
        return len(self.item_ids)

    def items(self, item_ids: Sequence[str]) -> Ints:
        return np.fromiter(map(self._items.get, item_ids, repeat(UNKNOWN)), np.int32, len(item_ids))

    def labels(self, names: Iterable[str]) -> list[int]:
        """Of those that are known."""
        return list(filter(None, map(self._labels.get, names)))

    def profile(self, attributes: Mapping[str, str]) -> Ints:
        known = sorted(filter(None, map(self._attributes.get, attributes.items())))
        return np.array(known + [UNKNOWN] * (MAX_ATTRIBUTES - len(known)), np.int32)
