"""One pass of next-item training over some spans of tokens."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.arrays import Floats, Ints
from engine.config import Config
from engine.features import TOKEN_ITEM, UNKNOWN
from engine.model.encoder import Encoder
from engine.model.items import ItemEmbedding
from engine.training.contexts import encode
from engine.training.dataset import Dataset
from engine.training.optimiser import Optimiser
from engine.training.scheduled_sampling import feed_own_predictions
from engine.training.softmax import ColumnSampler, Softmax
from engine.training.windows import Batch, Spans, batches, random_windows

_UNKNOWN_RATE = 0.005  # inputs hidden, so that the unknown item gets a useful vector
_LOOKAHEAD = 3


class Pace(NamedTuple):
    rate: float  # a factor on the learning rate
    sampling_rate: float  # the share of inputs that the model's own predictions replace


def _wants_bfloat16(precision: str, device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is several times slower than float32."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


class EncoderSteps:
    def __init__(
        self, items: ItemEmbedding, encoder: Encoder, data: Dataset, config: Config
    ) -> None:
        self._items, self._encoder, self._data = items, encoder, data
        self._config = config.training
        self._device = items.content.device
        self._mixed_precision = _wants_bfloat16(config.training.precision, self._device)
        self.sampler = ColumnSampler(data, config.training)
        self.optimiser = Optimiser(items, encoder, config.training)

    def epoch(
        self,
        spans: Spans,
        visible_until: Ints,
        random: np.random.Generator,
        pace: Callable[[float], Pace],
    ) -> None:
        """`visible_until` is each user's first token that must not be a target."""
        assert self._config.batch_tokens
        torch.manual_seed(random.integers(2**31))
        self._encoder.train()
        windows = random_windows(spans, self._encoder.config.window, random)
        total, done = windows.tokens, 0
        for number, batch in enumerate(batches(windows, self._config.batch_tokens, random), 1):
            rate, sampling_rate = pace(done / total)
            self._backward(batch, visible_until, sampling_rate, random)
            done += int(batch.real.sum())
            if number % self._config.accumulation == 0 or done == total:
                self.optimiser.step(rate)

    def _backward(
        self, batch: Batch, visible_until: Ints, sampling_rate: float, random: np.random.Generator
    ) -> None:
        tokens = batch.tokens[batch.real]
        targets, weights = self._targets(tokens, visible_until)
        columns = self.sampler(targets[:, 0], random)
        # In a sample, a later item that was not drawn gives its weight to the next item.
        targets = np.where(columns.column_of[targets] >= 0, targets, targets[:, :1])
        column_vectors = self._items(self._tensor(columns.items))
        softmax = Softmax(self._data, columns, column_vectors)

        inputs = self._data.tokens[batch.tokens]
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed_precision):
            encoded = partial(self._encode, column_vectors=column_vectors)
            feed_own_predictions(inputs, batch, self._data, encoded, softmax, sampling_rate, random)
            inputs[random.random(batch.real.shape) < _UNKNOWN_RATE, TOKEN_ITEM] = UNKNOWN
            vectors = encoded(inputs)[self._tensor(batch.real)].float()
            gradients = softmax.gradients(vectors, tokens, targets, weights)
        share = 1 / (len(tokens) * self._config.accumulation)
        torch.autograd.backward([vectors, column_vectors], [share * each for each in gradients])

    def _encode(self, inputs: Ints, column_vectors: Tensor) -> Tensor:
        tokens = self._tensor(inputs)
        items = tokens[..., TOKEN_ITEM]
        if self.sampler.samples:
            item_vectors = self._items(items.flatten()).unflatten(0, items.shape)
        else:
            item_vectors = torch.nn.functional.embedding(items, column_vectors)
        return encode(self._encoder, item_vectors, tokens)

    def _targets(self, tokens: Ints, visible_until: Ints) -> tuple[Ints, Floats]:
        """The next other item, and with a little weight the few after it."""
        data, share = self._data, self._config.lookahead or 0
        later = np.searchsorted(data.predictable, tokens, "right")[:, None]
        later = later + np.arange(1 + _LOOKAHEAD if share else 1)
        target_tokens = data.predictable[np.minimum(later, len(data.predictable) - 1)]
        targets = data.tokens[target_tokens, TOKEN_ITEM]
        usable = (
            (later < len(data.predictable))
            & (target_tokens < visible_until[data.token_users[tokens], None])
            & (targets != data.tokens[tokens, TOKEN_ITEM, None])
        )
        weights = np.where(usable, share / _LOOKAHEAD, 0).astype(np.float32)
        weights[:, 0] = 1 - weights[:, 1:].sum(1)
        return np.where(usable, targets, targets[:, :1]), weights

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
