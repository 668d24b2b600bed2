"""From users' vectors to the ranker's inputs. Training and serving both search this way."""

from typing import NamedTuple

import numpy as np

from engine.arrays import Floats, Ints
from engine.config import Config, GsuConfig
from engine.features import LAYOUT
from engine.history.states import States
from engine.rules.permits import Permits
from engine.search import content, gsu
from engine.search.index import ItemIndex
from engine.search.related import ExactScan, NeighbourLists, SameCategory, SimHash
from engine.search.retrieval import Retrieval, TopItems
from engine.search.tables import SearchTables
from engine.search.transitions import Transitions
from engine.vocabulary import Names

_NO_PERMITS = Permits.without_rules(0, False)


class Found(NamedTuple):
    candidates: Ints  # [users, candidates]
    match_items: Ints  # [users, candidates, events]
    match_contexts: Ints
    match_similarities: Floats
    signals: Floats  # [users, candidates, signals]


class Search:
    def __init__(
        self,
        tables: SearchTables,
        index: ItemIndex | None,
        config: Config,
        names: Names,
        top_items: TopItems | None = None,
    ) -> None:
        self.retrieval = Retrieval(tables.item_vectors, index, top_items)
        self._relate, self._gsu = _relate(tables, config.gsu, names), config.gsu
        self._transitions = Transitions(tables.successors, tables.successor_shares)
        self._content = content.ContentMatch(tables.content, tables.label_shares)
        self._counted = config.retrieval.counted

    def retrieve(
        self,
        states: States,
        vectors: Floats,
        permits: Permits,
        count: int,
        extra: Ints | None = None,
    ) -> Found:
        """The encoder's best items and those that counts suggest, after each user's `extra`."""
        candidates = self.retrieval.candidates(states, vectors, permits, count)
        if extra is not None:
            candidates = np.hstack([extra, candidates])
        return self.describe(states, candidates, permits, min(self._counted, count // 2))

    def describe(
        self, states: States, given: Ints, permits: Permits = _NO_PERMITS, counted: int = 0
    ) -> Found:
        """Gives every candidate every source's signals, and searches the history for each."""
        signals = np.zeros((*given.shape, len(LAYOUT.signals)), np.float32)
        candidates = self._transitions.mix_and_describe(states, permits, counted, given, signals)
        signals[..., content.COLUMNS] = self._content.describe(states, candidates)
        if self._gsu.method == "none":
            matches = gsu.Matches.none(candidates, self._gsu.events)
        else:
            related = self._relate(states, candidates) if self._relate else None
            matches = gsu.search(states, candidates, related, self._gsu.events, signals)
        return Found(candidates, *matches, signals)


def _relate(tables: SearchTables, config: GsuConfig, names: Names) -> gsu.Relate | None:
    match config.method:
        case "hnsw":
            return NeighbourLists(tables.neighbours, tables.neighbour_similarities)
        case "exact":
            return ExactScan(tables.item_vectors, config.events)
        case "lsh":
            return SimHash(tables.item_vectors, config.events)
        case "category":
            return SameCategory(tables.content, names.category_labels, config.events)
    return None
