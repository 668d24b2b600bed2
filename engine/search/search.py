"""From users' vectors to the ranker's inputs. Training and serving both search this way."""

from typing import NamedTuple

import numpy as np

from engine.arrays import Floats, Ints
from engine.config import Config, GsuConfig
from engine.runtime.tables import SearchTables
from engine.search import gsu
from engine.search.content import ContentMatch
from engine.search.index import ItemIndex
from engine.search.related import ExactScan, NeighbourLists, SameCategory, SimHash
from engine.search.retrieval import Permits, Retrieval
from engine.search.transitions import Transitions
from engine.vocabulary import Names

_NO_PERMITS = Permits.without_rules(0, False)


class Found(NamedTuple):
    candidates: Ints  # [users, candidates]
    match_items: Ints  # [users, candidates, events]
    match_contexts: Ints
    match_similarities: Floats
    signals: Floats  # [users, candidates, SIGNALS]


class Search:
    def __init__(
        self, tables: SearchTables, index: ItemIndex | None, config: Config, names: Names
    ) -> None:
        self.retrieval = Retrieval(tables.item_vectors, index)
        self._relate, self._gsu = _relate(tables, config.gsu, names), config.gsu
        self._transitions = Transitions(tables.successors, tables.successor_shares)
        self._content = ContentMatch(tables.content, tables.label_shares)
        self._counted = config.retrieval.counted

    def retrieve(
        self, states: Ints, vectors: Floats, permits: Permits, count: int, extra: Ints | None = None
    ) -> Found:
        """The encoder's best items and those that counts suggest, after each user's `extra`."""
        candidates = self.retrieval.candidates(states, vectors, permits, count)
        if extra is not None:
            candidates = np.hstack([extra, candidates])
        return self.describe(states, candidates, permits, min(self._counted, count // 2))

    def describe(
        self, states: Ints, candidates: Ints, permits: Permits = _NO_PERMITS, counted: int = 0
    ) -> Found:
        """Searches each user's history for each of their candidates."""
        transitions = self._transitions.describe(states, permits, counted, candidates)
        if self._gsu.method == "none":
            matches = gsu.Matches.none(candidates, self._gsu.events)
        else:
            related = self._relate(states, candidates) if self._relate else None
            matches = gsu.search(states, candidates, related, self._gsu.events)
        content = self._content.describe(states, candidates)
        signals = np.concatenate([matches.signals, transitions, content], 2)
        return Found(candidates, matches.items, matches.contexts, matches.similarities, signals)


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
