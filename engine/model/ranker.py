"""The heads: a correction to the encoder's next-item scores, and the task scores."""

import torch
from torch import Tensor, nn

from engine import features
from engine.config import Config
from engine.features import LAYOUT, Layout
from engine.model.sequence_tower import SequenceTower
from engine.model.situation import SituationEmbedding
from engine.model.standardise import Standardise

_OUTCOMES = ("click", "play", "favourite")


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


class CountsTower(nn.Module):
    """Task logits from counts and the profile. It can learn from every example in the log."""

    def __init__(self, width: int, attributes: int, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        user_features = describe_user(torch.zeros(1, len(layout.counts)), layout).shape[1]
        self.user_scale = Standardise(user_features)
        self.item_scale = Standardise(layout.item_statistics)
        self.attributes = nn.Embedding(attributes, width, padding_idx=features.UNKNOWN)
        self.user = nn.Linear(user_features, width)
        self.item = nn.Linear(layout.item_statistics, width, bias=False)
        self.content = nn.Linear(len(layout.head_signals), width, bias=False)
        self.out = nn.Linear(width, len(layout.tasks))
        self.situation = (
            SituationEmbedding(layout.situation_values, width) if layout.situations else None
        )
        nn.init.zeros_(self.attributes.weight)
        nn.init.zeros_(self.out.weight)

    def forward(
        self, counts: Tensor, profiles: Tensor, statistics: Tensor, signals: Tensor
    ) -> Tensor:
        described = self.user_scale(describe_user(counts, self.layout))
        user = self.user(described) + self.attributes(profiles[:, : features.MAX_ATTRIBUTES]).sum(1)
        if self.situation is not None:
            user = user + self.situation(profiles[:, features.MAX_ATTRIBUTES :])
        items = self.item(self.item_scale(statistics)) + self.content(signals)
        hidden = nn.functional.silu(user.unsqueeze(1) + items)
        # The first statistics are the item's own rates and watch time, which this corrects.
        logits: Tensor = self.out(hidden) + statistics[..., : len(self.layout.tasks)]
        return logits


class Ranker(nn.Module):
    def __init__(self, config: Config, attributes: int, layout: Layout = LAYOUT) -> None:
        super().__init__()
        self.layout = layout
        self.counts = CountsTower(config.ranker.width, attributes, layout)
        self.sequence = SequenceTower(config, layout)


def to_scores(next_logits: Tensor, task_logits: Tensor, layout: Layout) -> Tensor:
    """[batch, candidates, 1 + tasks]: the probabilities, and last the watch time in seconds."""
    outcomes, log_watch = task_logits.split([len(layout.tasks) - 1, 1], -1)
    next_item = torch.softmax(next_logits, 1)[:, :-1, None]
    return torch.cat([next_item, torch.sigmoid(outcomes), log_watch.clamp(max=14).exp()], -1)
