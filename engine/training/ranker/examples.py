"""The ranker's inputs, made by replaying histories through serving's own state and search."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from engine import features as f
from engine.arrays import Floats, Ints
from engine.config import Config
from engine.history.states import States
from engine.history.tokens import absorb
from engine.model.encoder import Encoder
from engine.rules.permits import Permits
from engine.search.content import COLUMNS, ContentMatch
from engine.search.gsu import Matches
from engine.search.index import ItemIndex, cluster
from engine.search.search import Found, Search
from engine.search.tables import SearchTables
from engine.training.data.dataset import Dataset
from engine.training.data.item_statistics import statistics_before
from engine.training.data.labels import TaskExamples
from engine.training.encoder.contexts import vectors_at

_USERS_AT_ONCE = 256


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


def moments_before(data: Dataset, until: Ints) -> Iterator[tuple[Ints, States]]:
    """Rows of ascending `until` with distinct users, and each user's state before that event.

    The states move on when the next rows are taken.
    """
    firsts = np.flatnonzero(np.diff(data.users[until], prepend=-1))
    ends = np.append(firsts[1:], len(until))
    busiest_first = np.argsort(firsts - ends, kind="stable")
    for start in range(0, len(firsts), _USERS_AT_ONCE):
        chosen = busiest_first[start : start + _USERS_AT_ONCE]
        rows, last = firsts[chosen], ends[chosen]
        users = data.users[until[rows]]
        states, absorbed = data.empty_states(users), data.starts[users]
        while len(rows):
            absorb(states, absorbed, until[rows].astype(np.int64), data.items, data.events)
            yield rows, states
            more = rows + 1 < last
            absorbed = until[rows][more].astype(np.int64)
            rows = rows[more] + 1
            last = last[more]
            states = states.of(more)


def _blank(examples: int, candidates: int, events: int) -> Found:
    chosen = np.zeros((examples, candidates), np.int32)
    signals = np.zeros((*chosen.shape, len(f.LAYOUT.signals)), np.float32)
    return Found(chosen, *Matches.none(chosen, events), signals)


def counts_examples(
    data: Dataset, counted: TaskExamples, examples: TaskExamples, label_shares: Floats
) -> CountsExamples:
    counts = np.empty((len(examples), len(f.LAYOUT.counts)), np.float32)
    signals = np.zeros((len(examples), len(f.LAYOUT.signals[COLUMNS])), np.float32)
    content = ContentMatch(data.catalogue.content, label_shares)
    for rows, states in moments_before(data, examples.until):
        counts[rows] = states.counts
        signals[rows] = content.describe(states, examples.items[rows, None])[:, 0]
    profiles = data.profiles[examples.users]
    return CountsExamples(counts, profiles, statistics_before(data, counted, examples), signals)


class Replay:
    def __init__(
        self, data: Dataset, encoder: Encoder, tables: SearchTables, config: Config
    ) -> None:
        self._data, self._encoder, self._config = data, encoder, config
        self.item_table = torch.from_numpy(tables.item_vectors).to(encoder.device)
        indexed = config.retrieval.uses_index(data.item_count - 1)
        index = ItemIndex.of(tables.item_vectors, cluster(tables.item_vectors)) if indexed else None
        self._search = Search(tables, index, config, data.catalogue.vocabulary.names)

    def before(self, until: Ints, items: Ints | None = None) -> SequenceExamples:
        """Before each event: its given item, or else the candidates that serving would retrieve."""
        data, search, count = self._data, self._search, self._config.retrieval.candidates
        vectors = self._vectors_before(until)
        counts = np.empty((len(until), len(f.LAYOUT.counts)), np.float32)
        permits = Permits.without_rules(data.item_count, data.exclude_seen)
        found = _blank(len(until), count if items is None else 1, self._config.gsu.events)
        for rows, states in moments_before(data, until):
            if items is None:
                everyone = permits.of(np.zeros(len(rows), np.int64))
                own = search.retrieve(states, vectors[rows], everyone, count)
            else:
                own = search.describe(states, items[rows, None])
            for column, values in zip(found, own, strict=True):
                column[rows] = values
            counts[rows] = states.counts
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
