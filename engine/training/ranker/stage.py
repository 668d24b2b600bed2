"""Trains the ranker on top of an encoder that has not seen the held-out events."""

import math

import numpy as np
import torch

from engine.arrays import Flags, Ints
from engine.config import Config
from engine.features import TOKEN_ITEM
from engine.runtime.export import Network
from engine.search.tables import SearchTables
from engine.training.data.dataset import Dataset
from engine.training.data.holdout import rows_of_random_users
from engine.training.data.labels import TaskExamples
from engine.training.data.neighbours import neighbour_lists
from engine.training.progress import Progress
from engine.training.ranker.examples import Replay, counts_examples
from engine.training.ranker.fit import SequenceFit, fit_counts_tower

_VALIDATION_SHARE = 0.15


def search_tables(network: Network, data: Dataset, take_ups: Ints, config: Config) -> SearchTables:
    """Also centres the ranker on the mean of what users take, which the softmax leaves free."""
    vectors = network.items.table().cpu().numpy()
    taken = data.tokens[take_ups, TOKEN_ITEM]
    uses = np.bincount(taken, minlength=data.item_count)
    network.ranker.sequence.centre.copy_(torch.from_numpy(uses / uses.sum() @ vectors))
    neighbours = neighbour_lists(vectors, config.gsu.neighbours)
    content = (data.catalogue.content, data.catalogue.label_shares(taken))
    return SearchTables(vectors, *neighbours, *data.successors(take_ups), *content)


def fit_ranker(
    network: Network,
    data: Dataset,
    counted: TaskExamples,
    examples: TaskExamples,
    cuts: Ints,
    held_take_ups: Ints,
    config: Config,
    progress: Progress,
) -> dict[str, float]:
    """It learns from `examples`. The items' statistics come from all that are `counted`."""
    random = np.random.default_rng([config.training.seed, 4])
    torch.manual_seed(config.training.seed)
    tables = search_tables(network, data, np.setdiff1d(data.take_ups, held_take_ups), config)
    inputs = counts_examples(data, counted, examples, tables.label_shares)
    validating = _validation_split(examples.users, random)
    base_logits = fit_counts_tower(
        network.ranker.counts, inputs, examples.labels, validating, config, progress
    )

    progress("Training the ranker", 0)
    replay = Replay(data, network.encoder, tables, config)
    sequence_fit = SequenceFit(network.ranker.sequence, replay.item_table, config)
    events = data.token_events[held_take_ups]
    limit = 2 * config.ranker.max_examples  # a cut in time has no bound of its own
    if len(events) > limit:
        events = events[rows_of_random_users(data.users[events], limit, random)]
    next_examples = replay.before(events)
    next_validating = _validation_split(data.users[events], random)
    sequence_fit.add_next_item(next_examples, data.items[events], next_validating)
    held = examples.until >= cuts[examples.users]
    sequence_fit.add_tasks(
        replay.before(examples.until[held], examples.items[held]),
        base_logits[torch.from_numpy(held)],
        examples.take(held),
        validating[held],
    )
    sequence_fit.fit(progress)
    return sequence_fit.next_item_metrics(next_examples, data.items[events], next_validating)


def _validation_split(users: Ints, random: np.random.Generator) -> Flags:
    chosen = rows_of_random_users(users, math.ceil(_VALIDATION_SHARE * len(users)), random)
    return np.isin(np.arange(len(users)), chosen)
