"""Chooses the attributes of items that a model reads."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from engine.vocabulary import attribute_labels
from schemas.catalogue import Item, ItemAttribute

_MOST_ATTRIBUTES = 8
_RANGES = 12  # into which a number with more distinct values is cut, with as many items in each


def chosen_attributes(items: Sequence[Item]) -> dict[str, list[float]]:
    """Returns the names that tell most items apart, each with the edges of its ranges, if any.

    An id or an address, which no two items share, tells nothing. Neither does a constant.
    """
    values: dict[str, list[ItemAttribute]] = defaultdict(list)
    for item in items:
        for name, value in item.attributes.items():
            values[name].append(value)
    edges = {name: _edges(own) for name, own in sorted(values.items())}
    described = Counter[str]()
    for name, own in edges.items():
        labels = [attribute_labels(name, value, own) for value in values[name]]
        uses = Counter(label for each in labels for label in each)
        described[name] = sum(
            any(1 < uses[label] < len(items) for label in each) for each in labels
        )
    return {name: edges[name] for name, count in described.most_common(_MOST_ATTRIBUTES) if count}


def _edges(values: Sequence[ItemAttribute]) -> list[float]:
    numbers = np.array([value for value in values if type(value) in (int, float)], float)
    if len(np.unique(numbers)) <= _RANGES:
        return []
    shares = np.arange(1, _RANGES) / _RANGES
    edges: list[float] = np.unique(np.quantile(numbers, shares, method="midpoint")).tolist()
    return edges
