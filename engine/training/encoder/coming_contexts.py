"""Prepares the encoder for a request that names its own context."""

import numpy as np

from engine.arrays import Ints
from engine.history.situations import CLOCKS
from engine.training.data.dataset import Dataset

_SHARE = 0.5  # of the tokens


def with_coming_contexts(
    data: Dataset, inputs: Ints, tokens: Ints, random: np.random.Generator
) -> Ints:
    """Returns the inputs with the context of the user's next event in place of some tokens' own.

    The two mostly agree. Where a user changes devices, only the next tells what the device means.
    The clocks stay, since a model is never told when its target happened.
    """
    fields = enumerate(data.layout.situations, data.layout.first_situation_column)
    if not (columns := [column for column, field in fields if field not in CLOCKS]):
        return inputs
    following = np.minimum(tokens + 1, data.token_starts[data.token_users[tokens] + 1] - 1)
    chosen = np.where(random.random(tokens.shape) < _SHARE, following, tokens)
    changed = inputs.copy()
    changed[..., columns] = data.tokens[chosen][..., columns]
    return changed
