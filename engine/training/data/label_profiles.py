"""What an item is like, going by its content alone. Serving describes new items with it."""

import numpy as np
import torch

from engine.arrays import Floats, Ints
from engine.features import UNKNOWN
from engine.training.data.dataset import Dataset

_PRIOR_ITEMS = 2.0


def label_profiles(data: Dataset, items: Ints, rows: Floats) -> Floats:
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
