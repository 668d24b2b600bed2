"""Fits the ranker's two towers."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from engine.arrays import Array, Flags, Floats, Ints
from engine.config import Config
from engine.features import CLICK, UNKNOWN
from engine.model.ranker import CountsTower, describe_user
from engine.model.sequence_tower import Matches, SequenceTower
from engine.training.data.labels import WATCH, TaskExamples
from engine.training.progress import Progress
from engine.training.ranker.descent import Descent, Objective, descend
from engine.training.ranker.examples import CountsExamples, SequenceExamples

_SHRINKAGE = 0.1  # in logits
_RATE, _EXAMPLES_PER_STEP = 0.004, 256
# Without the ESU a step costs a tenth, so the signals' weights get many more and bolder ones.
_SIGNALS_RATE, _SIGNALS_EXAMPLES_PER_STEP, _SIGNALS_EPOCHS = 0.015, 96, 3
_JOINT_RATE = 0.002


def task_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Log loss for the outcomes. Watch time has a gamma loss, whose minimum is at the mean."""
    known, labels = ~labels.isnan(), labels.nan_to_num()
    outcomes = binary_cross_entropy_with_logits(
        logits[:, :WATCH], labels[:, :WATCH], reduction="none"
    )
    watch = labels[:, WATCH:] * torch.exp(-logits[:, WATCH:]) + logits[:, WATCH:]
    return (torch.cat([outcomes, watch], 1) * known).mean(0) @ weights


def _task_weights(config: Config, tasks: Sequence[str], like: Tensor) -> Tensor:
    return like.new_tensor(list(map(config.loss.of, tasks)))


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
    counts, profiles, statistics, signals, targets = _tensors([*inputs, labels], device)
    tower.user_scale.fit(describe_user(counts))
    tower.item_scale.fit(statistics)

    def logits(rows: Ints | slice) -> Tensor:
        predicted: Tensor = tower(
            counts[rows], profiles[rows], statistics[rows, None], signals[rows, None]
        )
        return predicted.squeeze(1)

    weights = _task_weights(config, tower.layout.tasks, targets)
    objective = Objective(lambda rows: task_loss(logits(rows), targets[rows], weights), validating)
    descent = Descent(config.ranker.max_epochs, _RATE, _EXAMPLES_PER_STEP, config.training.seed)
    descend(tower, [objective], descent, partial(progress, "Training the task heads"))
    with torch.no_grad():
        return torch.cat(
            [logits(slice(start, start + 8192)) for start in range(0, len(labels), 8192)]
        )


class SequenceFit:
    """Collects the sequence tower's objectives, then fits them together."""

    def __init__(
        self, tower: SequenceTower, item_table: Tensor, is_trained: Tensor, config: Config
    ) -> None:
        self._tower, self._item_table, self._config = tower, item_table, config
        self._is_trained = is_trained[:, None]
        self._objectives: list[Objective] = []
        self._with_esu = True

    def add_next_item(self, examples: SequenceExamples, targets: Ints, validating: Flags) -> None:
        self._fit_scale(examples, np.arange(0, len(targets), 1 + len(targets) // 2048))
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
        weights = _task_weights(self._config, tasks.columns, targets)
        prices = _SHRINKAGE * curvature * ~targets.isnan() * weights

        def loss(rows: Ints) -> Tensor:
            corrections = self.forward(examples, rows)[1][:, 0]
            fit = task_loss(base_logits[rows] + corrections, targets[rows], weights)
            return fit + (prices[rows] * corrections.abs()).sum(1).mean()

        self._objectives.append(Objective(loss, validating))

    def fit(self, progress: Progress) -> None:
        """Fits a new tower to the signals alone first, and then everything gently."""
        tower, epochs, seed = (
            self._tower,
            self._config.ranker.max_epochs,
            self._config.training.seed,
        )
        if is_new := not tower.out.weight.any():
            self._with_esu = False
            descent = Descent(
                _SIGNALS_EPOCHS * epochs, _SIGNALS_RATE, _SIGNALS_EXAMPLES_PER_STEP, seed
            )
            descend(tower, self._objectives, descent, partial(progress, "Weighing the signals"))
            self._with_esu = True
        descent = Descent(epochs, _JOINT_RATE, _EXAMPLES_PER_STEP, seed, may_stay=not is_new)
        descend(tower, self._objectives, descent, partial(progress, "Training the ESU"))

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

    @torch.no_grad()
    def _fit_scale(self, examples: SequenceExamples, rows: Ints) -> None:
        columns = examples.user_vectors, examples.found.candidates, examples.found.signals
        vectors, candidates, signals = _tensors([c[rows] for c in columns], self._item_table.device)
        affinity = self._tower.affinity(vectors, candidates, self._item_table)
        self._tower.fit_scale(signals[candidates != UNKNOWN], affinity[candidates != UNKNOWN])

    def forward(self, examples: SequenceExamples, rows: Ints) -> tuple[Tensor, Tensor]:
        columns = examples.user_vectors, examples.counts, examples.profiles, *examples.found
        vectors, counts, profiles, candidates, items, *found = _tensors(
            [column[rows] for column in columns], self._item_table.device
        )
        tower, table, is_trained = self._tower, self._item_table, self._is_trained
        if not self._with_esu:
            with torch.no_grad():
                affinity = tower.affinity(vectors, candidates, table)
            return tower.weigh(
                affinity, counts, profiles, candidates, found[-1], tower.from_vectors.bias
            )
        if len(table) > items.numel():
            # Project only the items in use. The unknown item keeps row 0.
            used = torch.cat([items.new_zeros(1), candidates.flatten(), items.flatten()]).unique()
            candidates = torch.searchsorted(used, candidates)
            items = torch.searchsorted(used, items)
            table, is_trained = table[used], is_trained[used]
        esu_vectors = self._tower.project(table) * is_trained
        next_logits, corrections, _ = self._tower(
            vectors, counts, profiles, candidates, Matches(items, *found), table, esu_vectors
        )
        return next_logits, corrections


def _tensors(arrays: Sequence[Array], device: torch.device) -> list[Tensor]:
    return [torch.from_numpy(array).to(device) for array in arrays]
