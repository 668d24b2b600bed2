"""What an item is like, going by its content alone. Serving describes new items with it."""

import numpy as np
import torch

from engine.arrays import Floats
from engine.features import TOKEN_ITEM, UNKNOWN
from engine.runtime.tables import RankTables
from engine.training.data.dataset import Dataset

_PRIOR_ITEMS = 2.0


def label_profiles(data: Dataset, tables: RankTables) -> Floats:
    """Row 0 is the mean of the items that users took, and each other how a label's differ."""
    taken = np.unique(data.tokens[data.take_ups, TOKEN_ITEM])
    rows, content = np.hstack([table[taken] for table in tables]), data.catalogue.content[taken]
    mean = rows.mean(0)
    size = len(data.catalogue.vocabulary.names.labels) + 1
    sums, differences = torch.zeros(size, rows.shape[1]), torch.from_numpy(rows - mean)
    for labels in content.T:
        sums.index_add_(0, torch.from_numpy(labels.copy()), differences)
    profiles = sums.numpy() / (np.bincount(content.ravel(), minlength=size)[:, None] + _PRIOR_ITEMS)
    profiles[UNKNOWN] = mean
    return np.asarray(profiles, np.float32)
