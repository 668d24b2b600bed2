"""Trains on some of the model's own predictions, so that it can go on from them."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from engine.arrays import Ints
from engine.config import ScheduledSampling
from engine.features import TOKEN_ITEM
from engine.training.data.dataset import Dataset
from engine.training.encoder.softmax import Softmax
from engine.training.encoder.windows import Batch

_MIN_WINDOW_SHARE = 0.125
_STEEPNESS = 10


def sampling_rate(config: ScheduledSampling, done: float) -> float:
    """Rises to the configured rate as `done` goes from 0 to 1."""
    if config.schedule == "linear":
        return config.rate * done
    # The share of true inputs falls along an inverse sigmoid.
    return config.rate / (1 + math.exp(_STEEPNESS * (0.5 - done)))


@torch.no_grad()
def feed_own_predictions(
    inputs: Ints,
    batch: Batch,
    data: Dataset,
    encode: Callable[[Ints], Tensor],
    softmax: Softmax,
    rate: float,
    random: np.random.Generator,
) -> None:
    """Replaces a share of the items in `inputs`, each with one drawn from the prediction before it.

    The replacements gather in a few windows, so that the first pass need not encode the others.
    """
    window_share = min(1, max(_MIN_WINDOW_SHARE, 2 * rate))
    windows = np.flatnonzero(random.random(len(inputs)) < window_share)
    tokens = batch.tokens[windows]
    opens = data.run_starts[tokens]
    chosen = opens & batch.real[windows] & (random.random(tokens.shape) < rate / window_share)
    chosen[:, 0] = False
    if not chosen.any():
        return
    rows, columns = np.nonzero(chosen)
    vectors = encode(inputs[windows])[rows, columns - 1].float()
    drawn = np.zeros(tokens.shape, inputs.dtype)
    drawn[chosen] = softmax.sample(vectors, tokens[rows, columns - 1])
    # A click's play and favourite follow it to the drawn item.
    opener = np.maximum.accumulate(np.where(opens, np.arange(tokens.shape[1]), 0), axis=1)
    drawn = np.take_along_axis(drawn, opener, 1)
    inputs[windows, :, TOKEN_ITEM] = np.where(drawn, drawn, inputs[windows, :, TOKEN_ITEM])
