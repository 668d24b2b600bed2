"""The ranker's inputs, made by replaying histories through serving's own state and search."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from engine import features as f
from engine.arrays import Floats, Ints
from engine.config import Config
from engine.history.states import States
from engine.model.encoder import Encoder
from engine.rules.permits import Permits
from engine.search import own_items
from engine.search.content import COLUMNS, ContentMatch
from engine.search.gsu import Matches
from engine.search.index import ItemIndex, cluster
from engine.search.live_counts import LiveCounts
from engine.search.mixture import Source, Turns
from engine.search.search import Found, Search
from engine.search.tables import SearchTables
from engine.training.data.dataset import Dataset
from engine.training.data.item_statistics import statistics_before
from engine.training.data.labels import TaskExamples
from engine.training.data.repurchases import bought_again
from engine.training.data.timeline import Timeline
from engine.training.encoder.contexts import vectors_at


class CountsExamples(NamedTuple):
    """The counts tower's arguments, a row for each example."""

    counts: Floats
    profiles: Ints
    statistics: Floats
    signals: Floats


class SequenceExamples(NamedTuple):
    """The sequence tower's arguments, a row for each example."""

    user_vectors: Floats
    counts: Floats
    profiles: Ints
    found: Found


def _blank(examples: int, candidates: int, events: int) -> Found:
    chosen = np.zeros((examples, candidates), np.int32)
    signals = np.zeros((*chosen.shape, len(f.LAYOUT.signals)), np.float32)
    return Found(chosen, *Matches.none(chosen, events), signals)


def counts_examples(
    data: Dataset, counted: TaskExamples, examples: TaskExamples, label_shares: Floats
) -> CountsExamples:
    counts = np.empty((len(examples), len(f.LAYOUT.counts)), np.float32)
    signals = np.zeros((len(examples), len(f.LAYOUT.head_signals)), np.float32)
    content, columns = ContentMatch(data.catalogue.content, label_shares), f.LAYOUT.head_columns
    for rows, states in Timeline(data, examples.until, in_time=False).states():
        counts[rows] = states.counts
        items = examples.items[rows, None]
        described = np.zeros((*items.shape, len(f.LAYOUT.signals)), np.float32)
        described[..., COLUMNS] = content.describe(states, items)
        own_items.describe(states, items, described)
        signals[rows] = described[:, 0, columns]
    profiles = data.profiles_before(examples.until)
    return CountsExamples(counts, profiles, statistics_before(data, counted, examples), signals)


class Replay:
    def __init__(
        self, data: Dataset, encoder: Encoder, tables: SearchTables, config: Config, live: bool
    ) -> None:
        self._data, self._encoder, self._config = data, encoder, config
        self._tables, self._is_live = tables, live
        self.item_table = torch.from_numpy(tables.item_vectors).to(encoder.device)
        self.is_trained = torch.from_numpy(tables.support > 0).to(encoder.device)
        self._index = None
        if config.retrieval.uses_index(data.item_count - 1):
            self._index = ItemIndex.of(tables.item_vectors, cluster(tables.item_vectors))

    def proposals(self, until: Ints, sources: Sequence[Source]) -> Ints:
        """Returns [events, sources, candidates]: what each source offers before each event."""
        vectors, count = self._vectors_before(until), self._config.retrieval.candidates
        proposed = np.zeros((len(until), len(sources), count), np.int32)
        for rows, search, states, permits in self._rounds(until, []):
            for column, source in enumerate(sources):
                own = search.propose(source, states, vectors[rows], permits, count)
                proposed[rows, column] = own
        return proposed

    def before(self, until: Ints, turns: Turns, items: Ints | None = None) -> SequenceExamples:
        """Before each event: its given item, or else the candidates that serving would find."""
        vectors, count = self._vectors_before(until), self._config.retrieval.candidates
        counts = np.empty((len(until), len(f.LAYOUT.counts)), np.float32)
        found = _blank(len(until), count if items is None else 1, self._config.gsu.events)
        for rows, search, states, permits in self._rounds(until, turns):
            if items is None:
                candidates = search.candidates(states, vectors[rows], permits, count)
            else:
                candidates = items[rows, None]
            for column, values in zip(found, search.describe(states, candidates), strict=True):
                column[rows] = values
            counts[rows] = states.counts
        return SequenceExamples(vectors, counts, self._data.profiles_before(until), found)

    def _rounds(self, until: Ints, turns: Turns) -> Iterator[tuple[Ints, Search, States, Permits]]:
        """The search's live counts stand as they did at each round's time."""
        data, names = self._data, self._data.names
        live = LiveCounts.empty(data.item_count) if self._is_live else None
        search = Search(self._tables, self._index, self._config, names, data.layout, turns, live)
        permits = Permits.without_rules(data.item_count, exclude_seen=False)
        permits = permits._replace(
            bought_again=bought_again(data), repeats_from_every_source=not data.exclude_seen
        )
        timeline = Timeline(data, until, self._is_live)
        for rows, states in timeline.states():
            if live:
                timeline.count_before(rows, live)
            yield rows, search, states, permits.of(np.zeros(len(rows), np.int64))

    def _vectors_before(self, until: Ints) -> Floats:
        """Zero for a user with no token yet."""
        data, model = self._data, self._config.model
        latest = np.searchsorted(data.token_events, until) - 1
        started = latest >= data.token_starts[data.users[until]]
        vectors = np.zeros((len(until), model.width), np.float32)
        if started.any():
            tokens, token_of = np.unique(latest[started], return_inverse=True)
            inputs = torch.where(self.is_trained[:, None], self.item_table, self.item_table[0])
            encoded = vectors_at(self._encoder, inputs, data, tokens, model.reach())
            vectors[started] = encoded[torch.from_numpy(token_of)].cpu().numpy()
        return vectors
