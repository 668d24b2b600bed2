"""Chooses from the data what the preset and the user left open."""

import numpy as np
from msgspec.structs import replace

from engine.config import Config, Section
from engine.features import TOKEN_ITEM
from engine.training.data.dataset import Dataset
from engine.training.encoder import parallel

_SPARSE, _DENSE = 12, 250  # examples of an item
_MANY_EPOCHS = 30
_MEMORIES = 9  # training for longer than this many gains nothing


def adapted(config: Config, data: Dataset) -> Config:
    """The fewer examples an item has, and the more often each is seen, the more regularisation."""
    training, tokens, processes = config.training, len(data.tokens), parallel.processes()
    training = replace(training, accumulation=-(-training.accumulation // processes) * processes)
    targets = data.tokens[data.predictable, TOKEN_ITEM]
    per_item = len(targets) / len(np.unique(targets))
    sparsity = float(np.interp(np.log(per_item), np.log([_SPARSE, _DENSE]), [1, 0]))
    # Weight decay is set by how many epochs it takes to forget a weight.
    memory_epochs = 1.8 * 8 ** (1 - sparsity)
    training = replace(
        training, max_epochs=min(training.max_epochs, round(_MEMORIES * memory_epochs))
    )
    repetition = min(1, training.epochs_for(tokens) / _MANY_EPOCHS)

    batch_tokens = training.batch_tokens or int(np.clip(tokens // 100, 256, 4096))
    steps_per_epoch = tokens / (batch_tokens * training.accumulation)
    weight_decay = min(1, 1 / (training.learning_rate * steps_per_epoch * memory_epochs))
    training = _filled(
        training,
        batch_tokens=batch_tokens,
        weight_decay=round(weight_decay, 4),
        dropout=round(0.15 * sparsity + 0.1 * repetition, 3),
        lookahead=round(max(0.3 * sparsity, 0.2 * repetition), 3),
    )
    # In a sparse log the held-out events are much of what is known of an item.
    final_fit = _filled(
        config.final_fit,
        share=round(0.12 + 0.13 * sparsity, 3),
        rate=round(0.15 + 0.45 * sparsity, 3),
    )
    return replace(config, training=training, final_fit=final_fit)


def _filled[AnySection: Section](section: AnySection, **chosen: float) -> AnySection:
    return replace(
        section, **{name: value for name, value in chosen.items() if getattr(section, name) is None}
    )
