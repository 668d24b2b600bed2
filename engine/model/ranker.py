"""The heads: a correction to the encoder's next-item scores, and the task scores."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from engine import features
from engine.config import Config
from engine.features import LAYOUT, Layout
from engine.model.dropout import SlicedDropout
from engine.model.esu import ExactSearchUnit
from engine.model.sparse import MASKED
from schemas.recommendation import TASKS

_OUTCOMES = ("click", "play", "favourite")


class Matches(NamedTuple):
    """What the search found. Items and contexts are indices: [batch, candidates, events]."""

    items: Tensor
    contexts: Tensor
    similarities: Tensor
    signals: Tensor  # [batch, candidates, signals]


def describe_user(counts: Tensor, layout: Layout = LAYOUT) -> Tensor:
    """The user's running counts, on a log scale and as smoothed rates."""

    def named(values: Tensor, *names: str) -> Tensor:
        columns = list(map(layout.counts.index, names))
        return torch.cat([values[:, column : column + 1] for column in columns], 1)

    logs = torch.log(counts + 0.5)
    shown = named(logs, *(f"shown {outcome}" for outcome in _OUTCOMES))
    per_impression = shown - torch.log(named(counts, "impression") + 2)
    per_interaction = named(logs, *_OUTCOMES) - torch.log(named(counts, "interactions") + 2)
    log_watch = named(counts, "log watch seconds") / (named(counts, "watches") + 1)
    return torch.cat([logs, per_impression, per_interaction, log_watch], 1)


class Standardise(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.zeros(size))

    def fit(self, sample: Tensor) -> None:
        """A feature that never varied in training is ignored afterwards."""
        if self.scale.any():  # the weights that a warm start inherits rely on the old scale
            return
        sample = sample.flatten(0, -2)
        deviation = sample.std(0, correction=0)
        self.mean.copy_(sample.mean(0))
        self.scale.copy_(torch.where(deviation > 1e-4, 1 / deviation, 0))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * self.scale).clamp(-6, 6)


class CountsTower(nn.Module):
    """Task logits from counts and the profile. It can learn from every example in the log."""

    def __init__(self, width: int, attributes: int, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        user_features = describe_user(torch.zeros(1, len(layout.counts)), layout).shape[1]
        content_signals = len(layout.signals[layout.signals_of("content")])
        self.user_scale = Standardise(user_features)
        self.item_scale = Standardise(features.ITEM_STATISTICS)
        self.attributes = nn.Embedding(attributes, width, padding_idx=features.UNKNOWN)
        self.user = nn.Linear(user_features, width)
        self.item = nn.Linear(features.ITEM_STATISTICS, width, bias=False)
        self.content = nn.Linear(content_signals, width, bias=False)
        self.out = nn.Linear(width, len(TASKS))
        nn.init.zeros_(self.attributes.weight)
        nn.init.zeros_(self.out.weight)

    def forward(
        self, counts: Tensor, profiles: Tensor, statistics: Tensor, content_signals: Tensor
    ) -> Tensor:
        described = self.user_scale(describe_user(counts, self.layout))
        user = self.user(described) + self.attributes(profiles).sum(1)
        items = self.item(self.item_scale(statistics)) + self.content(content_signals)
        hidden = nn.functional.silu(user.unsqueeze(1) + items)
        # The first statistics are the item's own rates and watch time, which this corrects.
        logits: Tensor = self.out(hidden) + statistics[..., : len(TASKS)]
        return logits


class SequenceTower(nn.Module):
    """Corrections from the encoder and the ESU. It must learn from events they never saw."""

    centre: Tensor

    def __init__(self, config: Config, layout: Layout) -> None:
        super().__init__()
        self.interactions = layout.counts.index("interactions")
        width, hidden = config.ranker.width, config.ranker.width
        self.register_buffer("centre", torch.zeros(config.model.width))
        self.item = nn.Linear(config.model.width, width, bias=False)
        self.item_norm = nn.LayerNorm(width)
        self.user = nn.Linear(config.model.width, width)
        self.esu = ExactSearchUnit(config.ranker)
        self.dropout = SlicedDropout(0.1)
        self.from_vectors = nn.Linear((config.ranker.heads + 1) * width, hidden)
        self.from_signals = nn.Linear(len(layout.signals) + 1, hidden, bias=False)
        self.direct = nn.Linear(len(layout.signals) + 1, 1 + len(TASKS), bias=False)
        self.from_length = nn.Linear(1, hidden, bias=False)
        self.out = nn.Linear(hidden, 1 + len(TASKS))
        self.elsewhere = nn.Linear(3, 1)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.direct.weight)
        nn.init.zeros_(self.elsewhere.weight)

    def project(self, item_vectors: Tensor) -> Tensor:
        """Items as the ESU sees them. A bundle holds the result for the whole catalogue."""
        projected: Tensor = self.item_norm(self.item(item_vectors - self.centre))
        return 0.3 * projected

    def forward(
        self,
        user_vectors: Tensor,
        counts: Tensor,
        candidates: Tensor,
        matches: Matches,
        item_vectors: Tensor,
        esu_vectors: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Next-item logits [batch, candidates + 1], the last for "none of them", the corrections
        to the task logits [batch, candidates, tasks], and the ESU's weights."""
        lookup = nn.functional.embedding
        user = user_vectors.unsqueeze(2)
        affinity = lookup(candidates, item_vectors) @ user - self.centre[None] @ user
        items = lookup(candidates, esu_vectors)
        events = lookup(matches.items, esu_vectors)
        attended, weights = self.esu(items, events, matches.contexts, matches.similarities)
        vectors = torch.cat([attended, items * self.user(user_vectors).unsqueeze(1)], -1)
        length = torch.log1p(counts[:, self.interactions, None]) / 4
        signals = torch.cat([matches.signals, affinity / 2], -1)
        hidden = (
            self.from_vectors(self.dropout(vectors))
            + self.from_signals(signals)
            + self.from_length(length).unsqueeze(1)
        )
        corrections = self.out(nn.functional.silu(hidden)) + self.direct(signals)
        correction, tasks = corrections.split([1, len(TASKS)], -1)

        padding = torch.where(candidates == features.UNKNOWN, MASKED, 0.0)
        affinity = affinity.squeeze(2)
        logits = affinity + correction.squeeze(2) + padding
        return torch.cat([logits, self._elsewhere(affinity, padding, length)], 1), tasks, weights

    def _elsewhere(self, affinity: Tensor, padding: Tensor, length: Tensor) -> Tensor:
        """Stands in for the rest of the catalogue, which serving never scores."""
        best = (affinity + padding).amax(1, keepdim=True)
        total = best + (affinity + padding - best).exp().sum(1, keepdim=True).log()
        spread = ((affinity - padding).amin(1, keepdim=True) - total).clamp(-20, 0)
        logit: Tensor = total + self.elsewhere(torch.cat([spread + 4, best - total + 2, length], 1))
        return logit


class Ranker(nn.Module):
    def __init__(self, config: Config, attributes: int, layout: Layout = LAYOUT) -> None:
        super().__init__()
        self.layout = layout
        self.counts = CountsTower(config.ranker.width, attributes, layout)
        self.sequence = SequenceTower(config, layout)


def to_scores(next_logits: Tensor, task_logits: Tensor) -> Tensor:
    """[batch, candidates, 1 + tasks]: the probabilities, and last the watch time in seconds."""
    outcomes, log_watch = task_logits.split([len(TASKS) - 1, 1], -1)
    next_item = torch.softmax(next_logits, 1)[:, :-1, None]
    return torch.cat([next_item, torch.sigmoid(outcomes), log_watch.clamp(max=14).exp()], -1)
