"""One pass of next-item training over some spans of tokens."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.arrays import Flags, Floats, Ints
from engine.config import Config
from engine.features import TOKEN_ITEM, UNKNOWN
from engine.model.encoder import Encoder
from engine.model.feed_forward import Experts
from engine.model.items import ItemEmbedding
from engine.training.data.dataset import Dataset
from engine.training.encoder import masking, parallel
from engine.training.encoder.coming_contexts import with_coming_contexts
from engine.training.encoder.optimiser import Optimiser
from engine.training.encoder.scheduled_sampling import OwnPredictions, own_predictions
from engine.training.encoder.softmax import ColumnSampler, Softmax
from engine.training.encoder.windows import Batch, Spans, batches, random_windows

_UNKNOWN_RATE = 0.005  # inputs hidden, so that the unknown item gets a useful vector
_LOOKAHEAD = 3
_BALANCE = 0.01  # the weight of the experts' load-balancing loss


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
        self._own = parallel.Learner(items, encoder)
        self._data = data
        self._config, self._sampling = config.training, config.scheduled_sampling
        self._learner, self._call = parallel.shared(self._own, config.training.parallel)
        self._masked, self._window = config.model.objective == "masked", config.model.window
        self._device = items.content.device
        self._mixed_precision = _wants_bfloat16(config.training.precision, self._device)
        self.sampler = ColumnSampler(data, config.training)
        self.optimiser = Optimiser(self._learner.items, self._learner.encoder, config.training)

    def epoch(
        self,
        spans: Spans,
        visible_until: Ints,
        random: np.random.Generator,
        pace: Callable[[float], Pace],
    ) -> None:
        """`visible_until` is each user's first token that must not be a target.

        Each batch has its own seed, so that several processes learn what one would.
        """
        assert self._config.batch_tokens
        parallel.copy_weights(self._own, self._learner)
        self._learner.train()
        # A span ends before its last target, which the masked objective needs as a token.
        windows = random_windows(
            Spans(spans.starts, spans.ends + self._masked), self._window, random
        )
        remaining, done = batches(windows, self._config.batch_tokens, random), 0
        while group := list(islice(remaining, self._config.accumulation)):
            rate, sampling_rate = pace(done / windows.tokens)
            seeds = random.integers(2**31, size=len(group))
            for first in range(0, len(group), parallel.processes()):
                # A process with no batch left repeats one without weight, to stay in step.
                own = min(first + parallel.rank(), len(group) - 1)
                weight = (
                    (own == first + parallel.rank())
                    * parallel.processes()
                    / self._config.accumulation
                )
                self._backward(group[own], visible_until, sampling_rate, int(seeds[own]), weight)
            self.optimiser.step(rate)
            done += sum(int(batch.real.sum()) for batch in group)
        parallel.copy_weights(self._learner, self._own)

    def _backward(
        self, batch: Batch, visible_until: Ints, sampling_rate: float, seed: int, weight: float
    ) -> None:
        data, random = self._data, np.random.default_rng(seed)
        torch.manual_seed(seed)
        hidden, predicting = (
            masking.hide(batch, data, random) if self._masked else (None, batch.real)
        )
        tokens = batch.tokens[predicting] - self._masked  # each is followed by its target
        targets, weights = self._targets(tokens, visible_until)
        columns = self.sampler(targets[:, 0], random)
        # In a sample, a later item that was not drawn gives its weight to the next item.
        targets = np.where(columns.column_of[targets] >= 0, targets, targets[:, :1])

        def forward() -> list[Tensor]:
            column_vectors = self._learner.items(self._tensor(columns.items))
            inputs, encode = data.inputs(batch.tokens), partial(self._encode, column_vectors)
            inputs = with_coming_contexts(data, inputs, batch.tokens, random)
            predicted = None
            if sampling_rate and not self._masked:
                softmax = Softmax(data, columns, column_vectors)
                predicted = own_predictions(
                    batch, data, encode, softmax, self._sampling, sampling_rate, random
                )
            inputs[random.random(batch.real.shape) < _UNKNOWN_RATE, TOKEN_ITEM] = UNKNOWN
            vectors = encode(inputs, batch.real, hidden, predicted)[
                self._tensor(predicting)
            ].float()
            experts = (each for each in self._learner.modules() if isinstance(each, Experts))
            return [vectors, column_vectors, *(each.imbalance for each in experts)]

        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed_precision):
            vectors, column_vectors, *imbalances = outputs = self._call(forward)
            gradients = Softmax(data, columns, column_vectors).gradients(
                vectors, tokens, targets, weights
            )
        scaled = [weight / max(1, len(tokens)) * each for each in gradients]
        torch.autograd.backward(
            outputs, scaled + [each.new_tensor(weight * _BALANCE) for each in imbalances]
        )

    def _encode(
        self,
        column_vectors: Tensor,
        inputs: Ints,
        real: Flags | None = None,
        hidden: Flags | None = None,
        predicted: OwnPredictions | None = None,
    ) -> Tensor:
        tokens = self._tensor(inputs)
        item_vectors = self._item_vectors(column_vectors, tokens[..., TOKEN_ITEM])
        if predicted:
            replaced, items, shares = map(self._tensor, predicted)
            means = (self._item_vectors(column_vectors, items) * shares.unsqueeze(2)).sum(1)
            item_vectors = item_vectors.index_put((replaced,), means.to(item_vectors.dtype))
        masks = (None if each is None else self._tensor(each) for each in (real, hidden))
        return self._learner.encoder.afresh(item_vectors, tokens, *masks)

    def _item_vectors(self, column_vectors: Tensor, items: Tensor) -> Tensor:
        if not self.sampler.samples:
            return torch.nn.functional.embedding(items, column_vectors)
        vectors: Tensor = self._learner.items(items.flatten())
        return vectors.view(*items.shape, -1)

    def _targets(self, tokens: Ints, visible_until: Ints) -> tuple[Ints, Floats]:
        """The next other item, and with a little weight the few after it."""
        data, share = self._data, 0 if self._masked else self._config.lookahead or 0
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
