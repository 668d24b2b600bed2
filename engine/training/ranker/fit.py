"""Fits the ranker's two towers, each with early stopping on users that it does not learn from."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from engine.arrays import Array, Flags, Floats, Ints
from engine.config import Config, LossWeights
from engine.features import CLICK
from engine.model.ranker import CountsTower, Matches, SequenceTower, describe_user
from engine.training.data.labels import WATCH, TaskExamples
from engine.training.progress import Progress
from engine.training.ranker.examples import CountsExamples, SequenceExamples
from schemas.recommendation import TASKS

_RATE = 0.004
_SHRINKAGE = 0.1  # in logits
_MIN_STEPS, _MAX_STEPS = 30, 300  # in an epoch
_EXAMPLES_PER_STEP = 256


@dataclass(frozen=True)
class Objective:
    loss: Callable[[Ints], Tensor]  # the mean over some examples
    validating: Flags  # for each example


def task_loss(logits: Tensor, labels: Tensor, weights: LossWeights) -> Tensor:
    """Log loss for the outcomes. Watch time has a gamma loss, whose minimum is at the mean."""
    known, labels = ~labels.isnan(), labels.nan_to_num()
    outcomes = binary_cross_entropy_with_logits(
        logits[:, :WATCH], labels[:, :WATCH], reduction="none"
    )
    watch = labels[:, WATCH:] * torch.exp(-logits[:, WATCH:]) + logits[:, WATCH:]
    return (torch.cat([outcomes, watch], 1) * known).mean(0) @ _task_weights(weights, logits)


def _task_weights(weights: LossWeights, like: Tensor) -> Tensor:
    return like.new_tensor([getattr(weights, task) for task in TASKS])


def fit_counts_tower(
    tower: CountsTower,
    inputs: CountsExamples,
    labels: Floats,
    validating: Flags,
    config: Config,
    progress: Progress,
) -> Tensor:
    """Returns the examples' logits."""
    device = tower.out.weight.device
    counts, profiles, statistics, content, targets = _tensors([*inputs, labels], device)
    tower.user_scale.fit(describe_user(counts))
    tower.item_scale.fit(statistics)

    def logits(rows: Ints | slice) -> Tensor:
        predicted: Tensor = tower(
            counts[rows], profiles[rows], statistics[rows, None], content[rows, None]
        )
        return predicted.squeeze(1)

    objective = Objective(
        lambda rows: task_loss(logits(rows), targets[rows], config.loss), validating
    )
    _fit(tower, [objective], config, partial(progress, "Training the task heads"))
    with torch.no_grad():
        return torch.cat(
            [logits(slice(start, start + 8192)) for start in range(0, len(labels), 8192)]
        )


class SequenceFit:
    """Collects the sequence tower's objectives, then fits them together."""

    def __init__(self, tower: SequenceTower, item_table: Tensor, config: Config) -> None:
        self._tower, self._item_table, self._config = tower, item_table, config
        self._objectives: list[Objective] = []

    def add_next_item(self, examples: SequenceExamples, targets: Ints, validating: Flags) -> None:
        hits = examples.found.candidates == targets[:, None]
        columns = np.where(hits.any(1), hits.argmax(1), hits.shape[1])
        (classes,) = _tensors([columns], self._item_table.device)

        def loss(rows: Ints) -> Tensor:
            logits, _ = self.forward(examples, rows)
            return self._config.loss.next * cross_entropy(logits, classes[rows])

        self._objectives.append(Objective(loss, validating))

    def add_tasks(
        self,
        examples: SequenceExamples,
        base_logits: Tensor,
        tasks: TaskExamples,
        validating: Flags,
    ) -> None:
        """Small corrections are mostly noise, which the final fit makes worse. So each pays a price
        that shrinks it by about `_SHRINKAGE`, and leaves a large one nearly whole."""
        (targets,) = _tensors([tasks.labels], self._item_table.device)
        chances = torch.sigmoid(base_logits)
        curvature = chances * (1 - chances)
        curvature[:, WATCH] = 1
        if tasks.given == "interaction":
            curvature[:, CLICK] = 0  # counts say nothing about it
        prices = (
            _SHRINKAGE * curvature * ~targets.isnan() * _task_weights(self._config.loss, targets)
        )

        def loss(rows: Ints) -> Tensor:
            corrections = self.forward(examples, rows)[1][:, 0]
            fit = task_loss(base_logits[rows] + corrections, targets[rows], self._config.loss)
            return fit + (prices[rows] * corrections.abs()).sum(1).mean()

        self._objectives.append(Objective(loss, validating))

    def fit(self, progress: Progress) -> None:
        _fit(self._tower, self._objectives, self._config, partial(progress, "Training the ranker"))

    @torch.no_grad()
    def next_item_metrics(
        self, examples: SequenceExamples, targets: Ints, validating: Flags
    ) -> dict[str, float]:
        """On the validation users, before the final fit."""
        rows = np.flatnonzero(validating)
        parts = np.array_split(rows, 1 + len(rows) // 1024)
        logits = (
            torch.cat([self.forward(examples, part)[0] for part in parts])[:, :-1].cpu().numpy()
        )
        hits = examples.found.candidates[rows] == targets[rows, None]
        ranked = np.take_along_axis(hits, np.argsort(-logits, axis=1), 1)[:, :10]
        discounts = 1 / np.log2(2 + np.arange(ranked.shape[1]))
        return {
            "hit_rate@10": round(float(ranked.any(1).mean()), 4),
            "ndcg@10": round(float((ranked @ discounts).mean()), 4),
        }

    def forward(self, examples: SequenceExamples, rows: Ints) -> tuple[Tensor, Tensor]:
        vectors, counts, candidates, items, *found = _tensors(
            [column[rows] for column in (examples.user_vectors, examples.counts, *examples.found)],
            self._item_table.device,
        )
        table = self._item_table
        if len(table) > items.numel():
            # Project only the items in use. The unknown item keeps row 0.
            used = torch.cat([items.new_zeros(1), candidates.flatten(), items.flatten()]).unique()
            candidates = torch.searchsorted(used, candidates)
            items = torch.searchsorted(used, items)
            table = table[used]
        next_logits, corrections, _ = self._tower(
            vectors, counts, candidates, Matches(items, *found), table, self._tower.project(table)
        )
        return next_logits, corrections


def _fit(
    tower: nn.Module,
    objectives: Sequence[Objective],
    config: Config,
    report: Callable[[float], None],
) -> None:
    random = np.random.default_rng(config.training.seed)
    epochs = config.ranker.max_epochs
    learning = [np.flatnonzero(~objective.validating) for objective in objectives]
    steps = int(np.clip(len(learning[0]) // _EXAMPLES_PER_STEP, _MIN_STEPS, _MAX_STEPS))
    optimiser = torch.optim.AdamW(tower.parameters(), _RATE, weight_decay=0.05, fused=True)
    # The average of recent weights is what is judged and kept.
    average = torch.optim.swa_utils.AveragedModel(
        tower, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(1 - 2 / steps)
    )
    best_loss, best = _validation_loss(tower, objectives), copy.deepcopy(tower.state_dict())
    stalled = 0
    for epoch in range(epochs):
        tower.train()
        parts = [np.array_split(random.permutation(rows), steps) for rows in learning]
        for step, batch in enumerate(zip(*parts, strict=True)):
            pairs = zip(objectives, batch, strict=True)
            if losses := [objective.loss(rows) for objective, rows in pairs if len(rows)]:
                torch.stack(losses).sum().backward()
                nn.utils.clip_grad_norm_(tower.parameters(), 1.0)
                optimiser.step()
                optimiser.zero_grad()
                average.update_parameters(tower)
            report((epoch + step / steps) / epochs)

        current = copy.deepcopy(tower.state_dict())
        tower.load_state_dict(average.module.state_dict())
        stalled += 1
        if (loss := _validation_loss(tower, objectives)) < best_loss:
            best_loss, best, stalled = loss, copy.deepcopy(tower.state_dict()), 0
        tower.load_state_dict(current)
        if stalled == 2:
            break
    tower.load_state_dict(best)
    tower.eval()
    report(1)


@torch.no_grad()
def _validation_loss(tower: nn.Module, objectives: Sequence[Objective]) -> float:
    tower.eval()
    total = 0.0
    for objective in objectives:
        rows = np.flatnonzero(objective.validating)
        for start in range(0, len(rows), 1024):
            part = rows[start : start + 1024]
            total += float(objective.loss(part)) * len(part) / len(rows)
    return total


def _tensors(arrays: Sequence[Array], device: torch.device) -> list[Tensor]:
    return [torch.from_numpy(array).to(device) for array in arrays]
