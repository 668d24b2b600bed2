"""From users' vectors to the ranker's inputs. Training and serving both search this way."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from engine.arrays import Floats, Ints
from engine.config import Config, GsuConfig
from engine.features import LAYOUT, Layout
from engine.history.states import States
from engine.rules.permits import Permits
from engine.search import gsu
from engine.search.index import ItemIndex
from engine.search.live_counts import LiveCounts
from engine.search.mixture import OWN_PAST, Mixture, Source, Turns
from engine.search.related import ExactScan, NeighbourLists, SameCategory, SimHash
from engine.search.retrieval import Retrieval, TopItems
from engine.search.selection import best_allowed
from engine.search.sources import Sources
from engine.search.tables import SearchTables
from engine.vocabulary import Names


class Subset(NamedTuple):
    """The few items that pass a filter. Scoring them all is exact, and faster than any search."""

    items: Ints
    vectors: Floats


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
        layout: Layout,
        turns: Turns,
        live_counts: LiveCounts | None,
        top_items: TopItems | None = None,
    ) -> None:
        self.retrieval = Retrieval(tables.item_vectors, index, top_items)
        self.sources = Sources(tables, live_counts)
        self._mixture = Mixture(turns, len(tables.content))
        self._in_order = Mixture([], len(tables.content))
        self._relate, self._gsu = _relate(tables, config.gsu, names), config.gsu
        self._token_types = len(layout.token_types)

    def propose(
        self,
        source: Source,
        states: States,
        vectors: Floats,
        permits: Permits,
        count: int,
        among: Subset | None = None,
    ) -> Ints:
        """Returns [users, count] from one source, best first and padded."""
        if source == "current item" and not permits.repeats_current_item:
            return np.zeros((states.users, count), np.int32)
        if source not in OWN_PAST and not permits.repeats_from_every_source:
            permits = permits._replace(exclude_seen=True)
        if source == "encoder" and among:
            return best_allowed(
                states, permits, among.items[None], vectors @ among.vectors.T, count
            )
        if source == "encoder":
            return self.retrieval.candidates(states, vectors, permits, count)
        return self.sources.propose(source, states, permits, count)

    def candidates(
        self,
        states: States,
        vectors: Floats,
        permits: Permits,
        count: int,
        among: Subset | None = None,
    ) -> Ints:
        """Returns [users, count] from all the sources, padded where too few items are left."""
        asked: list[tuple[Source, int]] = [*self._mixture.depths.items(), ("encoder", count)]
        proposals = [
            self.propose(name, states, vectors, permits, depth, among) for name, depth in asked
        ]
        return self._mixture.mix(proposals, count)

    def joined(self, parts: Sequence[Ints], count: int) -> Ints:
        """Returns the first distinct items of some sets of candidates."""
        return self._in_order.mix(parts, count)

    def describe(self, states: States, candidates: Ints) -> Found:
        """Gives every candidate every source's signals, and searches the history for each."""
        signals = np.zeros((*candidates.shape, len(LAYOUT.signals)), np.float32)
        self.sources.describe(states, candidates, signals)
        if self._gsu.method == "none":
            matches = gsu.Matches.none(candidates, self._gsu.events)
        else:
            related = self._relate(states, candidates) if self._relate else None
            matches = gsu.search(
                states, candidates, related, self._gsu.events, self._token_types, signals
            )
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
