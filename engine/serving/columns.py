"""Picks from today's inputs those that a model was trained with."""

from collections.abc import Iterable

import numpy as np

from engine.arrays import Array
from engine.features import LAYOUT, Layout
from engine.runtime.bundle import BundleError


class _Picker:
    def __init__(self, wanted: Iterable[str], computed: Iterable[str]) -> None:
        names, available = list(wanted), list(computed)
        if unknown := [name for name in names if name not in available]:
            raise BundleError(f"the model needs inputs that this streamrec lacks: {unknown}")
        self._columns = None if names == available else list(map(available.index, names))

    def __call__(self, values: Array) -> Array:
        return values if self._columns is None else np.take(values, self._columns, axis=-1)


class Columns:
    def __init__(self, layout: Layout) -> None:
        tokens = _Picker(_token_features(layout), _token_features(LAYOUT))
        self.token_features = tokens(1 + np.arange(len(LAYOUT.token_features)))
        self.counts = _Picker(layout.counts, LAYOUT.counts)
        self.signals = _Picker(layout.signals, LAYOUT.signals)


def _token_features(layout: Layout) -> list[str]:
    """A feature with another number of values is another feature, but each model has its types."""
    features = layout.token_features.items()
    return [name if name == "types" else f"{name} of {values}" for name, values in features]
