"""Trains on some of the model's own predictions, so that it can go on from them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.arrays import Flags, Floats, Ints
from engine.config import ScheduledSampling
from engine.training.data.dataset import Dataset
from engine.training.encoder.softmax import Softmax
from engine.training.encoder.windows import Batch

_MIN_WINDOW_SHARE = 0.125
_STEEPNESS = 10
_LAST_EPOCHS = 0.25  # as a share of the training


class OwnPredictions(NamedTuple):
    """What stands in for some of a batch's items: a weighted mean of other items' vectors."""

    replaced: Flags  # [windows, tokens]
    items: Ints  # [replaced tokens, items in the mean]
    shares: Floats


def sampling_rate(config: ScheduledSampling, done: float) -> float:
    """Rises to the configured rate as `done` goes from 0 to 1."""
    if config.schedule == "linear":
        return config.rate * done
    if config.schedule == "last_epochs":
        return config.rate if done >= 1 - _LAST_EPOCHS else 0
    # The share of true inputs falls along an inverse sigmoid.
    return config.rate / (1 + math.exp(_STEEPNESS * (0.5 - done)))


@torch.no_grad()
def own_predictions(
    batch: Batch,
    data: Dataset,
    encode: Callable[[Ints], Tensor],
    softmax: Softmax,
    config: ScheduledSampling,
    rate: float,
    random: np.random.Generator,
) -> OwnPredictions | None:
    """Chooses a share of the batch's items, and for each what the model predicted in its place.

    The replacements gather in a few windows, so that the first pass need not encode the others.
    """
    window_share = min(1, max(_MIN_WINDOW_SHARE, 2 * rate))
    windows = np.flatnonzero(random.random(len(batch.tokens)) < window_share)
    tokens = batch.tokens[windows]
    opens = data.run_starts[tokens]
    chosen = opens & batch.real[windows] & (random.random(tokens.shape) < rate / window_share)
    chosen &= data.is_positive[data.token_events[tokens]]
    chosen[:, 0] = False
    if not chosen.any():
        return None
    rows, columns = np.nonzero(chosen)
    vectors = encode(data.inputs(tokens))[rows, columns - 1].float()
    items, shares = _predict(softmax, vectors, tokens[rows, columns - 1], config)

    # A click's play and favourite follow it to the predicted item.
    prediction = np.full(tokens.shape, -1)
    prediction[chosen] = np.arange(len(rows))
    opener = np.maximum.accumulate(np.where(opens, np.arange(tokens.shape[1]), 0), axis=1)
    prediction = np.take_along_axis(prediction, opener, 1)
    replaced = np.zeros(batch.tokens.shape, np.bool_)
    replaced[windows] = prediction >= 0
    used = prediction[prediction >= 0]
    return OwnPredictions(replaced, items[used], shares[used])


def _predict(
    softmax: Softmax, vectors: Tensor, tokens: Ints, config: ScheduledSampling
) -> tuple[Ints, Floats]:
    """Returns the items that are predicted after each token, and their shares."""
    all_columns, all_shares = [], []
    for _, logits in softmax.pieces(vectors, tokens):
        columns = torch.arange(logits.shape[1], device=logits.device).expand_as(logits)
        if 0 < config.top < logits.shape[1]:
            logits, columns = logits.topk(config.top)
        shares = torch.softmax(logits, 1).nan_to_num()  # none is left for a user who took all
        if not config.soft:
            cumulative = shares.cumsum(1)
            points = torch.rand_like(cumulative[:, :1]) * cumulative[:, -1:]
            drawn = torch.searchsorted(cumulative, points).clamp(max=shares.shape[1] - 1)
            columns, shares = columns.gather(1, drawn), torch.ones_like(points)
        all_columns.append(columns)
        all_shares.append(shares)
    items = softmax.columns.items[torch.cat(all_columns).cpu().numpy()]
    return items, torch.cat(all_shares).cpu().numpy()
