"""Weighs the sources' signals and the ESU's result against the encoder's scores."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, silu

from engine.config import Config
from engine.features import MAX_ATTRIBUTES, UNKNOWN, Layout
from engine.model.dropout import SlicedDropout
from engine.model.esu import ExactSearchUnit
from engine.model.situation import SituationEmbedding
from engine.model.sparse import MASKED
from engine.model.standardise import Standardise

_LEAST_DEVIATION = 0.2  # so that a rare signal is not blown up


class Matches(NamedTuple):
    """What the search found. Items and contexts are indices: [batch, candidates, events]."""

    items: Tensor
    contexts: Tensor
    similarities: Tensor
    signals: Tensor  # [batch, candidates, signals]


class SequenceTower(nn.Module):
    """It must learn from events that the encoder never saw."""

    centre: Tensor

    def __init__(self, config: Config, layout: Layout) -> None:
        super().__init__()
        self.interactions = layout.counts.index("interactions")
        self.tasks = len(layout.tasks)
        width, signals = config.ranker.width, len(layout.signals) + 1  # with the encoder's score
        self.register_buffer("centre", torch.zeros(config.model.width))
        self.item = nn.Linear(config.model.width, width, bias=False)
        self.item_norm = nn.LayerNorm(width)
        self.user = nn.Linear(config.model.width, width)
        self.esu = ExactSearchUnit(config.ranker, config.gsu.events, layout)
        self.dropout = SlicedDropout(0.1)
        self.from_vectors = nn.Linear((config.ranker.heads + 1) * width, width)
        self.from_signals = nn.Linear(signals, width, bias=False)
        self.direct = nn.Linear(signals, 1 + self.tasks, bias=False)
        self.from_length = nn.Linear(1, width, bias=False)
        self.situation = (
            SituationEmbedding(layout.situation_values, width) if layout.situations else None
        )
        self.is_deep = config.ranker.layers == 2
        if self.is_deep:
            self.signal_scale, self.second = Standardise(signals), nn.Linear(width, width)
        self.out = nn.Linear(width, 1 + self.tasks)
        self.elsewhere = nn.Linear(3 + self.is_deep, 1)
        for layer in (self.from_vectors, self.out, self.direct, self.elsewhere):
            nn.init.zeros_(layer.weight)

    def project(self, item_vectors: Tensor) -> Tensor:
        """Returns items as the ESU sees them. A bundle holds the result for the whole catalogue."""
        projected: Tensor = self.item_norm(self.item(item_vectors - self.centre))
        return 0.3 * projected

    def forward(
        self,
        user_vectors: Tensor,
        counts: Tensor,
        profiles: Tensor,
        candidates: Tensor,
        matches: Matches,
        item_vectors: Tensor,
        esu_vectors: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns what `weigh` does, and the ESU's weights."""
        items, events = embedding(candidates, esu_vectors), embedding(matches.items, esu_vectors)
        attended, weights = self.esu(items, events, matches.contexts, matches.similarities)
        vectors = torch.cat([attended, items * self.user(user_vectors).unsqueeze(1)], -1)
        affinity = self.affinity(user_vectors, candidates, item_vectors)
        from_vectors = self.from_vectors(self.dropout(vectors))
        return *self.weigh(
            affinity, counts, profiles, candidates, matches.signals, from_vectors
        ), weights

    def affinity(self, user_vectors: Tensor, candidates: Tensor, item_vectors: Tensor) -> Tensor:
        """Returns the encoder's scores, [batch, candidates]."""
        user = user_vectors.unsqueeze(2)
        return (embedding(candidates, item_vectors) @ user - self.centre[None] @ user).squeeze(2)

    def weigh(
        self,
        affinity: Tensor,
        counts: Tensor,
        profiles: Tensor,
        candidates: Tensor,
        signals: Tensor,
        from_vectors: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Returns the next-item logits [batch, candidates + 1], the last for "none of them", and
        the corrections to the task logits [batch, candidates, tasks]."""
        length = torch.log1p(counts[:, self.interactions, None]) / 4
        from_user = self.from_length(length)
        if self.situation is not None:
            from_user = from_user + self.situation(profiles[:, MAX_ATTRIBUTES:])
        hidden = from_vectors + from_user.unsqueeze(1)
        signals = torch.cat([signals, affinity.unsqueeze(2) / 2], -1)
        if self.is_deep:
            hidden = silu(hidden + self.signal_scale.then(self.from_signals, signals))
            hidden = hidden + silu(self.second(hidden))
            corrections = self.out(hidden) + self.signal_scale.then(self.direct, signals)
        else:
            corrections = self.out(silu(hidden + self.from_signals(signals))) + self.direct(signals)
        correction, tasks = corrections.split([1, self.tasks], -1)
        padding = torch.where(candidates == UNKNOWN, MASKED, 0.0)
        logits = affinity + correction.squeeze(2) + padding
        return torch.cat([logits, self._elsewhere(affinity, padding, length)], 1), tasks

    def fit_scale(self, signals: Tensor, affinity: Tensor) -> None:
        """Takes a sample of candidates."""
        if self.is_deep:
            self.signal_scale.fit(torch.cat([signals, affinity[:, None] / 2], 1), _LEAST_DEVIATION)

    def _elsewhere(self, affinity: Tensor, padding: Tensor, length: Tensor) -> Tensor:
        """Stands in for the rest of the catalogue, which serving never scores."""
        best = (affinity + padding).amax(1, keepdim=True)
        total = best + (affinity + padding - best).exp().sum(1, keepdim=True).log()
        spread = ((affinity - padding).amin(1, keepdim=True) - total).clamp(-20, 0)
        # With the total among its inputs, it can discount the encoder as the corrections do.
        inputs = [spread + 4, best - total + 2, length, *([total - 6] if self.is_deep else [])]
        logit: Tensor = total + self.elsewhere(torch.cat(inputs, 1))
        return logit
