"""The next-item loss: over the whole catalogue or, in a large one, over a sample of it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from engine.arrays import Floats, Ints
from engine.config import TrainingConfig
from engine.features import TOKEN_ITEM, UNKNOWN
from engine.history.earlier_items import NO_COLUMN, excluded_logits
from engine.training.data.dataset import Dataset

_LOGITS_AT_ONCE = 1_500_000  # a piece this large stays in a processor's cache
_LOGITS_AT_ONCE_ON_GPU = 200_000_000
_SEEN_MEMORY = 2048


@dataclass(frozen=True)
class Columns:
    """The items that a batch is scored against."""

    items: Ints
    column_of: Ints  # for each item of the catalogue
    log_inclusion: Floats | None  # log of each one's chance to be here; None if all items are

    def uncorrected(self) -> Columns:
        return Columns(self.items, self.column_of, None)


class ColumnSampler:
    """A sample is the batch's own targets, which follow popularity, and some uniform draws."""

    def __init__(self, data: Dataset, config: TrainingConfig) -> None:
        self.samples = data.item_count > config.full_softmax_up_to
        self._negatives = config.negatives
        self._everything = np.arange(data.item_count)
        counts = np.bincount(data.tokens[:, TOKEN_ITEM], minlength=data.item_count)
        self._shares = counts / (counts.sum() + 1)

    def __call__(self, targets: Ints, random: np.random.Generator) -> Columns:
        if not self.samples:
            return Columns(self._everything, self._everything, None)
        size = len(self._everything)
        items = np.union1d(targets, np.append(random.integers(1, size, self._negatives), UNKNOWN))
        column_of = np.full(size, NO_COLUMN)
        column_of[items] = np.arange(len(items))
        log_absence = len(targets) * np.log1p(-self._shares[items]) - self._negatives / size
        return Columns(items, column_of, np.log(-np.expm1(log_absence)).astype(np.float32))


class Softmax:
    def __init__(self, data: Dataset, columns: Columns, column_vectors: Tensor) -> None:
        self._data, self.columns = data, columns
        self._vectors = column_vectors.detach()
        self._correction = (
            None if columns.log_inclusion is None else self._tensor(columns.log_inclusion)
        )

    def pieces(self, vectors: Tensor, tokens: Ints) -> Iterator[tuple[slice, Tensor]]:
        """Logits after each token, logQ-corrected, without the items that serving would exclude."""
        data, width = self._data, len(self._vectors)
        rows = max(1, (_LOGITS_AT_ONCE_ON_GPU if vectors.is_cuda else _LOGITS_AT_ONCE) // width)
        memory = _SEEN_MEMORY if data.exclude_seen else 1
        firsts = np.maximum(data.token_starts[data.token_users[tokens]], tokens - memory + 1)
        for start in range(0, len(tokens), rows):
            piece = slice(start, start + rows)
            logits = (vectors[piece] @ self._vectors.T).float()
            if self._correction is not None:
                logits -= self._correction
            excluded = excluded_logits(
                data.tokens, firsts[piece], tokens[piece], self.columns.column_of, width
            )
            logits.view(-1).index_fill_(0, self._tensor(excluded), -torch.inf)
            yield piece, logits

    @torch.no_grad()
    def gradients(
        self, vectors: Tensor, tokens: Ints, targets: Ints, weights: Floats
    ) -> tuple[Tensor, Tensor]:
        """Of the summed cross-entropy, for `vectors` and for the column vectors.

        `targets` and their `weights` are [tokens, targets]. By hand, so that the logits never
        exist all at once.
        """
        target_columns = self._tensor(self.columns.column_of[targets])
        target_weights = self._tensor(weights)
        for_vectors, for_columns = torch.empty_like(vectors), torch.zeros_like(self._vectors)
        for piece, logits in self.pieces(vectors, tokens):
            own = target_columns[piece]
            if self._correction is not None:
                # The target is always among the columns, so it needs no correction.
                logits.scatter_add_(1, own[:, :1], self._correction[own[:, :1]])
            errors = torch.softmax(logits, 1).scatter_add_(1, own, -target_weights[piece])
            for_vectors[piece] = errors @ self._vectors
            for_columns += errors.T @ vectors[piece]
        return for_vectors, for_columns

    @torch.no_grad()
    def ranks(self, vectors: Tensor, tokens: Ints, targets: Ints) -> Floats:
        """How many items score at least as high as each target, itself included."""
        columns = self._tensor(self.columns.column_of[targets]).unsqueeze(1)
        ranks = [
            (~(logits < logits.gather(1, columns[piece]))).sum(1)
            for piece, logits in self.pieces(vectors, tokens)
        ]
        return torch.cat(ranks).float().cpu().numpy()

    def _tensor(self, array: Ints | Floats) -> Tensor:
        return torch.from_numpy(array).to(self._vectors.device)
