"""BERT4Rec's objective: guess hidden items from those on both sides."""

import numpy as np

from engine.arrays import Flags
from engine.training.data.dataset import Dataset
from engine.training.encoder.windows import Batch

_SHARE = 0.3


def hide(batch: Batch, data: Dataset, random: np.random.Generator) -> tuple[Flags, Flags]:
    """The tokens to hide, and those among them to guess.

    A click's play and favourite would give its item away, so they are hidden with it. A window's
    last take-up always is, as in serving.
    """
    places = np.arange(batch.tokens.shape[1])
    guessable = batch.real & data.is_predictable[batch.tokens]
    is_last = places == np.where(guessable, places, -1).max(1, keepdims=True)
    guessed = guessable & (is_last | (random.random(guessable.shape) < _SHARE))
    opener = np.maximum.accumulate(np.where(data.run_starts[batch.tokens], places, 0), axis=1)
    return np.take_along_axis(guessed, opener, 1), guessed
