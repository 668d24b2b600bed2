"""One pass of next-item training over some spans of tokens."""

from collections.abc import Callable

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
from engine.training.softmax import ColumnSampler, Softmax
from engine.training.windows import Batch, Spans, batches, random_windows

_UNKNOWN_RATE = 0.005  # inputs hidden, so that the unknown item gets a useful vector
_LOOKAHEAD = 3


class EncoderSteps:
    def __init__(
        self, items: ItemEmbedding, encoder: Encoder, data: Dataset, config: Config
    ) -> None:
        self._items, self._encoder, self._data = items, encoder, data
        self._config = config.training
        self._device = items.content.device
        self.sampler = ColumnSampler(data, config.training)
        self.optimiser = Optimiser(items, encoder, config.training)

    def epoch(
        self,
        spans: Spans,
        visible_until: Ints,
        random: np.random.Generator,
        rate_at: Callable[[float], float],
    ) -> None:
        """`visible_until` is each user's first token that must not be a target."""
        assert self._config.batch_tokens
        self._encoder.train()
        windows = random_windows(spans, self._encoder.config.window, random)
        total, done = windows.tokens, 0
        for batch in batches(windows, self._config.batch_tokens, random):
            self._backward(batch, visible_until, random)
            self.optimiser.step(rate_at(done / total))
            done += int(batch.real.sum())

    def _backward(self, batch: Batch, visible_until: Ints, random: np.random.Generator) -> None:
        tokens = batch.tokens[batch.real]
        targets, weights = self._targets(tokens, visible_until)
        columns = self.sampler(targets[:, 0], random)
        # In a sample, a later item that was not drawn gives its weight to the next item.
        targets = np.where(columns.column_of[targets] >= 0, targets, targets[:, :1])
        column_vectors = self._items(self._tensor(columns.items))
        softmax = Softmax(self._data, columns, column_vectors)

        inputs = self._data.tokens[batch.tokens]
        inputs[random.random(batch.real.shape) < _UNKNOWN_RATE, TOKEN_ITEM] = UNKNOWN
        vectors = self._encode(inputs, column_vectors)[self._tensor(batch.real)]
        gradients = softmax.gradients(vectors, tokens, targets, weights)
        torch.autograd.backward(
            [vectors, column_vectors], [gradient / len(tokens) for gradient in gradients]
        )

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
        data, share = self._data, self._config.lookahead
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
