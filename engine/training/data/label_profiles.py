"""What an item is like, going by its content alone. Serving describes new items with it."""

import numpy as np
import torch

from engine.arrays import Floats, Ints
from engine.features import UNKNOWN
from engine.runtime.tables import content_profiles
from engine.training.data.dataset import Dataset

_PRIOR_ITEMS = 2.0
_RIDGE = 2.0  # against the text vectors' squares, which add up to the number of items
_MOST_ITEMS = 100_000


def fit_profiles(data: Dataset, items: Ints, rows: Floats) -> tuple[Floats, Floats]:
    """Returns the label profiles and the text profiles that come nearest to these items' rows."""
    by_label, some = _label_profiles(data, items, rows), np.s_[:: 1 + len(items) // _MOST_ITEMS]
    text = data.texts.unit_vectors(items[some])
    by_text = np.zeros((text.shape[1], rows.shape[1]), np.float32)
    if len(by_text):
        explained = described(data, by_label, by_text, items[some])
        squares = text.T @ text + _RIDGE * np.eye(len(by_text))
        by_text[:] = np.linalg.solve(squares, text.T @ (rows[some] - explained))
    return by_label, by_text


def described(data: Dataset, by_label: Floats, by_text: Floats, items: Ints) -> Floats:
    """Returns the rows that these items would have as new ones."""
    content, text = data.catalogue.content, data.texts.vectors
    parts = np.array_split(items, 1 + len(items) // 4096)
    return np.concatenate(
        [content_profiles(by_label, by_text, content[part], text[part]) for part in parts]
    )


def _label_profiles(data: Dataset, items: Ints, rows: Floats) -> Floats:
    """Row 0 is the mean of these items' rows, and each other how a label's items differ."""
    content = data.catalogue.content[items]
    mean = rows.mean(0)
    size = len(data.catalogue.vocabulary.names.labels) + 1
    sums, differences = torch.zeros(size, rows.shape[1]), torch.from_numpy(rows - mean)
    for labels in content.T:
        sums.index_add_(0, torch.from_numpy(labels.copy()), differences)
    profiles = sums.numpy() / (np.bincount(content.ravel(), minlength=size)[:, None] + _PRIOR_ITEMS)
    profiles[UNKNOWN] = mean
    return np.asarray(profiles, np.float32)
