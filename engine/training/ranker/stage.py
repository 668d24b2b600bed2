"""Trains the ranker on top of an encoder that has not seen the held-out events."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from engine.arrays import Flags, Ints
from engine.config import Config
from engine.runtime.export import Network
from engine.search.mixture import LIVE, SOURCES, Source, Turns, depths, fixed_turns
from engine.training.data.dataset import Dataset
from engine.training.data.fairness import fair_rows
from engine.training.data.holdout import rows_of_random_users
from engine.training.data.labels import TaskExamples
from engine.training.progress import Progress
from engine.training.ranker.examples import Replay, counts_examples
from engine.training.ranker.fit import SequenceFit, fit_counts_tower
from engine.training.ranker.turns import choose_turns
from engine.training.tables import centre_ranker, search_tables

_VALIDATION_SHARE = 0.15
_ENOUGH_NEW_SHARE = 0.03  # of the held-out interactions
_HIDDEN_SHARE = 0.06  # of the items
_EXAMPLES_FOR_TURNS = 12_000
# Whatever the log shows, an item that appears after the training needs a way into the lists.
_WAYS_IN: Turns = (("live steps", 2), ("popular now", 2))


class RankerFacts(NamedTuple):
    """What the ranker was trained with, and must be served with."""

    sources: list[tuple[Source, int]]
    live_counts: bool
    metrics: dict[str, float]


def reads_live_counts(data: Dataset, config: Config) -> bool:
    return config.retrieval.live_counts and data.is_chronological


@dataclass(frozen=True)
class RankerStage:
    network: Network
    data: Dataset
    cuts: Ints  # each user's first event that the encoder has not seen
    config: Config
    progress: Progress

    def fit(
        self,
        counted: TaskExamples,
        examples: TaskExamples,
        turns: list[tuple[Source, int]] | None = None,
    ) -> RankerFacts:
        """It learns from `examples`. The items' statistics come from all that are `counted`."""
        network, data, config = self.network, self.data, self.config
        random = np.random.default_rng([config.training.seed, 4])
        torch.manual_seed(config.training.seed)
        known = self._without_some_items(np.setdiff1d(data.take_ups, self._held(data.take_ups)))
        tables, live = search_tables(network, data, known, config), reads_live_counts(data, config)
        centre_ranker(network, tables)
        inputs = counts_examples(data, counted, examples, tables.label_shares)
        validating = _validation_split(examples.users, random)
        base_logits = fit_counts_tower(
            network.ranker.counts, inputs, examples.labels, validating, config, self.progress
        )

        self.progress("Replaying the newest events", 0)
        replay = Replay(data, network.encoder, tables, config, live)
        moves = self._sample(data.moves, 2 * config.ranker.max_examples, random)
        with_stays = np.union1d(data.moves, data.stays)
        if turns is None:
            turns = self._turns(replay, self._sample(with_stays, _EXAMPLES_FOR_TURNS, random), live)
        if depths(turns)["current item"]:
            moves = self._sample(with_stays, 2 * config.ranker.max_examples, random)

        fit = SequenceFit(network.ranker.sequence, replay.item_table, replay.is_trained, config)
        next_examples, targets = replay.before(moves, turns), data.items[moves]
        next_validating = _validation_split(data.users[moves], random)
        fit.add_next_item(next_examples, targets, next_validating)
        held = examples.until >= self.cuts[examples.users]
        fit.add_tasks(
            replay.before(examples.until[held], turns, examples.items[held]),
            base_logits[torch.from_numpy(held)],
            examples.take(held),
            validating[held],
        )
        fit.fit(self.progress)
        return RankerFacts(
            turns, live, fit.next_item_metrics(next_examples, targets, next_validating)
        )

    def _without_some_items(self, known: Ints) -> Ints:
        """Makes a few items pass for new ones, where the log has too few to learn from."""
        data = self.data
        items = data.items[data.token_events]
        is_known = np.bincount(items[known], minlength=data.item_count) > 0
        is_new = ~is_known[items[self._held(data.take_ups)]]
        if not data.texts.encoder or is_new.sum() >= _ENOUGH_NEW_SHARE * len(is_new):
            return known
        random = np.random.default_rng([self.config.training.seed, 5])
        is_hidden = (random.random(data.item_count) < _HIDDEN_SHARE)[items[known]]
        return known if is_hidden.mean() > 3 * _HIDDEN_SHARE else known[~is_hidden]

    def _held(self, tokens: Ints) -> Ints:
        data = self.data
        return tokens[data.token_events[tokens] >= self.cuts[data.token_users[tokens]]]

    def _sample(self, tokens: Ints, limit: int, random: np.random.Generator) -> Ints:
        """Returns the events of some held-out tokens."""
        events = self.data.token_events[self._held(tokens)]
        if reads_live_counts(self.data, self.config):
            # The list for a user's first held-out event was made before the cut, by another model.
            is_inside = events > self.cuts[self.data.users[events]]
            events = events[is_inside] if is_inside.mean() > 0.5 else events
        events = events[fair_rows(self.data.users[events])]
        return np.sort(random.choice(events, limit, False)) if len(events) > limit else events

    def _turns(self, replay: Replay, events: Ints, live: bool) -> list[tuple[Source, int]]:
        if self.config.retrieval.counted is not None:
            return fixed_turns(self.config.retrieval)
        sources = [source for source in SOURCES if live or source not in LIVE]
        proposed, targets = replay.proposals(events, sources), self.data.items[events]
        return choose_turns(sources, proposed, targets, _WAYS_IN if live else ())


def _validation_split(users: Ints, random: np.random.Generator) -> Flags:
    chosen = rows_of_random_users(users, math.ceil(_VALIDATION_SHARE * len(users)), random)
    return np.isin(np.arange(len(users)), chosen)
