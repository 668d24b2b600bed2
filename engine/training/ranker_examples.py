"""The ranker's inputs, made by replaying histories through serving's own state and search."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from engine import features as f
from engine.arrays import Floats, Ints
from engine.config import Config
from engine.model.encoder import Encoder
from engine.runtime.bundle import SearchTables
from engine.serving.content import ContentMatch
from engine.serving.index import ItemIndex
from engine.serving.search import Found, Search
from engine.serving.user_state import UserState
from engine.training.contexts import vectors_at
from engine.training.dataset import Dataset
from engine.training.item_statistics import statistics_before
from engine.training.labels import TaskExamples


class CountsExamples(NamedTuple):
    """The counts tower's arguments, a row for each example."""

    counts: Floats
    profiles: Ints
    statistics: Floats
    content_signals: Floats


class SequenceExamples(NamedTuple):
    """The sequence tower's arguments, a row for each example."""

    user_vectors: Floats
    counts: Floats
    found: Found


def states_before(data: Dataset, until: Ints) -> Iterator[UserState]:
    """The user's state before each of some ascending events. It moves on when the next is taken."""
    current = None
    for user, event in zip(data.users[until].tolist(), until.tolist(), strict=True):
        if user != current:
            current, state = user, data.empty_state(user)
        data.advance(state, user, event)
        yield state


def counts_examples(
    data: Dataset, counted: TaskExamples, examples: TaskExamples, label_shares: Floats
) -> CountsExamples:
    moments, firsts, moment_of = np.unique(examples.until, return_index=True, return_inverse=True)
    bounds = pairwise([*firsts.tolist(), len(examples)])
    counts = np.empty((len(moments), f.USER_COUNTS), np.float32)
    signals = np.zeros((len(examples), f.CONTENT_SIGNALS), np.float32)
    content = ContentMatch(data.catalogue.content, label_shares)
    for row, (state, (start, end)) in enumerate(
        zip(states_before(data, moments), bounds, strict=True)
    ):
        counts[row] = state.counts
        content.describe(state, examples.items[start:end], signals[start:end])
    profiles = data.profiles[examples.users]
    return CountsExamples(
        counts[moment_of], profiles, statistics_before(data, counted, examples), signals
    )


class Replay:
    def __init__(
        self, data: Dataset, encoder: Encoder, tables: SearchTables, config: Config
    ) -> None:
        self._data, self._encoder, self._config = data, encoder, config
        self.item_table = torch.from_numpy(tables.item_vectors).to(encoder.types.weight.device)
        indexed = config.retrieval.uses_index(data.item_count - 1)
        index = ItemIndex.build(tables.item_vectors) if indexed else None
        self._search = Search(tables, index, config, data.exclude_seen)

    def before(self, until: Ints, items: Ints | None = None) -> SequenceExamples:
        """Before each event: its given item, or else the candidates that serving would retrieve."""
        search, count = self._search, self._config.retrieval.candidates
        vectors = self._vectors_before(until)
        counts = np.empty((len(until), f.USER_COUNTS), np.float32)
        found = search.blank(
            np.zeros((len(until), count), np.int32) if items is None else items[:, None]
        )
        for row, state in enumerate(states_before(self._data, until)):
            if items is None:
                found.candidates[row] = search.retrieval.candidates(
                    [state], vectors[row, None], count
                )
            search.fill(found, row, state, add_counted=items is None)
            counts[row] = state.counts
        return SequenceExamples(vectors, counts, found)

    def _vectors_before(self, until: Ints) -> Floats:
        """Zero for a user with no token yet."""
        data, model = self._data, self._config.model
        latest = np.searchsorted(data.token_events, until) - 1
        started = latest >= data.token_starts[data.users[until]]
        vectors = np.zeros((len(until), model.width), np.float32)
        if started.any():
            tokens, token_of = np.unique(latest[started], return_inverse=True)
            encoded = vectors_at(self._encoder, self.item_table, data, tokens, model.reach())
            vectors[started] = encoded[torch.from_numpy(token_of)].cpu().numpy()
        return vectors
