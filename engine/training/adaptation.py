"""Chooses from the data what the preset and the user left open."""

import numpy as np
from msgspec.structs import replace

from engine.config import Config
from engine.features import TOKEN_ITEM
from engine.training.dataset import Dataset

_SPARSE, _DENSE = 12, 250  # examples of an item
_MANY_EPOCHS = 30


def adapted(config: Config, data: Dataset) -> Config:
    """The fewer examples an item has, and the more often each is seen, the more regularisation."""
    training, tokens = config.training, len(data.tokens)
    targets = data.tokens[data.predictable, TOKEN_ITEM]
    per_item = len(targets) / len(np.unique(targets))
    sparsity = float(np.interp(np.log(per_item), np.log([_SPARSE, _DENSE]), [1, 0]))
    repetition = min(1, training.epochs_for(tokens) / _MANY_EPOCHS)

    batch_tokens = training.batch_tokens or int(np.clip(tokens // 100, 256, 4096))
    steps_per_epoch = tokens / (batch_tokens * training.accumulation)
    # Weight decay is set by how many epochs it takes to forget a weight.
    memory_epochs = 1.8 * 8 ** (1 - sparsity)
    weight_decay = min(1, 1 / (training.learning_rate * steps_per_epoch * memory_epochs))
    chosen = {
        "batch_tokens": batch_tokens,
        "weight_decay": round(weight_decay, 4),
        "dropout": round(0.15 * sparsity + 0.1 * repetition, 3),
        "lookahead": round(max(0.3 * sparsity, 0.2 * repetition), 3),
    }
    left_open = {name: value for name, value in chosen.items() if getattr(training, name) is None}
    return replace(config, training=replace(training, **left_open))
