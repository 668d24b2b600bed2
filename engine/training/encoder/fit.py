"""Fits the encoder: first without the held-out events, at the end briefly with them."""

import copy
import math
from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from engine.arrays import Ints
from engine.config import Config
from engine.features import TOKEN_ITEM
from engine.model.encoder import Encoder
from engine.model.items import ItemEmbedding
from engine.training.data.dataset import Dataset
from engine.training.data.fairness import fair_rows
from engine.training.encoder import parallel
from engine.training.encoder.checkpoint import Checkpoint
from engine.training.encoder.contexts import vectors_at
from engine.training.encoder.schedule import Schedule
from engine.training.encoder.scheduled_sampling import sampling_rate
from engine.training.encoder.softmax import Softmax
from engine.training.encoder.steps import EncoderSteps, Pace
from engine.training.encoder.windows import learnable_spans, tails
from engine.training.progress import Progress

_VALIDATION_EXAMPLES = 8_000


class EncoderFit:
    def __init__(
        self, items: ItemEmbedding, encoder: Encoder, data: Dataset, cuts: Ints, config: Config
    ) -> None:
        self._items, self._encoder, self._data, self._config = items, encoder, data, config
        self._modules = torch.nn.ModuleList([items, encoder])
        self._steps = EncoderSteps(items, encoder, data, config)
        self._cuts = np.searchsorted(data.token_events, cuts)
        held = data.predictable[data.predictable >= self._cuts[data.token_users[data.predictable]]]
        held = held[fair_rows(data.token_users[held])]
        share = _VALIDATION_EXAMPLES / len(held)
        self._validation = held[
            self._random(0).random(data.user_count)[data.token_users[held]] < share
        ]
        self.epochs = 0

    def fit(self, progress: Progress, checkpoint: Checkpoint) -> None:
        spans, optimiser = learnable_spans(self._data, self._cuts), self._steps.optimiser
        schedule = Schedule.of(self._config.training.epochs_for(spans.tokens))
        best = self._modules.state_dict()
        if saved := parallel.agreed(checkpoint.load()):
            schedule = Schedule(**saved["schedule"])
            self.epochs = saved["epochs"]
            best = saved["best"]
            self._modules.load_state_dict(saved["weights"])
            optimiser.restore(saved["optimisers"])

        def pace(part: float) -> Pace:
            done = (self.epochs + part) / schedule.epochs
            progress("Training the encoder", done)
            return Pace(
                schedule.rate(self.epochs + part),
                sampling_rate(self._config.scheduled_sampling, done),
            )

        while self.epochs < schedule.epochs:
            self._steps.epoch(spans, self._cuts, self._random(1, self.epochs), pace)
            self.epochs += 1
            schedule.observe(self.epochs, parallel.agreed(self.validate()))
            if schedule.quality == schedule.best_quality:
                best = copy.deepcopy(self._modules.state_dict())
            checkpoint.save(
                {
                    "schedule": asdict(schedule),
                    "epochs": self.epochs,
                    "best": best,
                    "weights": self._modules.state_dict(),
                    "optimisers": optimiser.state(),
                }
            )
        if schedule.overfitted:
            self._modules.load_state_dict(best)
        if parallel.processes() > 1:
            state = optimiser.state()
            parallel.leave()
            self._steps = EncoderSteps(self._items, self._encoder, self._data, self._config)
            self._steps.optimiser.restore(state)
        progress("Training the encoder", 1)

    def fit_newest(self, progress: Progress) -> None:
        """Gently, so that the ranker still fits the encoder."""
        data, final = self._data, self._config.final_fit
        share, rate = final.share or 0, final.rate or 0
        ends = data.token_starts[1:]
        recent = tails(data, learnable_spans(data, ends), self._cuts, self._config.model.window)
        epochs = math.ceil(share * self.epochs)

        def pace(epoch: int, part: float) -> Pace:
            done = (epoch + part) / epochs
            progress("Learning the newest events", done)
            return Pace(rate * (1 - done), self._config.scheduled_sampling.rate)

        for epoch in range(epochs):
            self._steps.epoch(recent, ends, self._random(2, epoch), partial(pace, epoch))
        progress("Learning the newest events", 1)

    def validate(self) -> float:
        """NDCG without a cut-off on held-out take-ups, which is less noisy than NDCG@10."""
        data, before = self._data, self._validation - 1
        table = self._items.table()
        vectors = vectors_at(self._encoder, table, data, before, self._config.model.window // 2)
        targets = data.tokens[self._validation, TOKEN_ITEM]
        columns = self._steps.sampler(targets, self._random(3)).uncorrected()
        ranks = Softmax(data, columns, table[columns.items]).ranks(vectors, before, targets)
        return float(np.mean(1 / np.log2(1 + ranks)))

    def _random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._config.training.seed, *purpose])
