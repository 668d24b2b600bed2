"""Gradient descent on some objectives, with early stopping on users that it does not learn from."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from engine.arrays import Flags, Ints

_MIN_STEPS, _MAX_STEPS = 30, 300  # in an epoch


@dataclass(frozen=True)
class Objective:
    loss: Callable[[Ints], Tensor]  # the mean over some examples
    validating: Flags  # for each example


class Descent(NamedTuple):
    epochs: int
    rate: float
    examples_per_step: int
    seed: int
    may_stay: bool = True  # at the first weights, if no epoch improves on them


def descend(
    tower: nn.Module,
    objectives: Sequence[Objective],
    descent: Descent,
    report: Callable[[float], None],
) -> None:
    random = np.random.default_rng(descent.seed)
    epochs = descent.epochs
    learning = [np.flatnonzero(~objective.validating) for objective in objectives]
    steps = int(np.clip(len(learning[0]) // descent.examples_per_step, _MIN_STEPS, _MAX_STEPS))
    optimiser = torch.optim.AdamW(tower.parameters(), descent.rate, weight_decay=0.05, fused=True)
    # The average of recent weights is what is judged and kept.
    average = torch.optim.swa_utils.AveragedModel(
        tower, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(1 - 2 / steps)
    )
    best_loss = _validation_loss(tower, objectives) if descent.may_stay else math.inf
    best, stalled = copy.deepcopy(tower.state_dict()), 0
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
