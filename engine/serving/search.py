"""From users' vectors to the ranker's inputs. Training and serving both search this way."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from engine import features as f
from engine.arrays import Floats, Ints
from engine.config import Config, GsuConfig
from engine.runtime.bundle import SearchTables
from engine.serving.content import ContentMatch
from engine.serving.gsu import ExactScan, GeneralSearchUnit, NeighbourLists
from engine.serving.index import ItemIndex
from engine.serving.retrieval import Retrieval
from engine.serving.transitions import Transitions
from engine.serving.user_state import UserState


class Found(NamedTuple):
    candidates: Ints  # [users, candidates]
    match_items: Ints  # [users, candidates, events]
    match_contexts: Ints
    match_similarities: Floats
    signals: Floats  # [users, candidates, SIGNALS]


class Search:
    def __init__(
        self, tables: SearchTables, index: ItemIndex | None, config: Config, exclude_seen: bool
    ) -> None:
        self.retrieval = Retrieval(tables.item_vectors, index, exclude_seen)
        self._gsu = _general_search_unit(tables, config.gsu)
        self._transitions = Transitions(tables.successors, tables.successor_shares)
        self._content = ContentMatch(tables.content, tables.label_shares)
        self._events, self._counted = config.gsu.events, config.retrieval.counted

    def retrieve(self, states: Sequence[UserState], vectors: Floats, count: int) -> Found:
        found = self.blank(self.retrieval.candidates(states, vectors, count))
        for row, state in enumerate(states):
            self.fill(found, row, state, add_counted=True)
        return found

    def blank(self, candidates: Ints) -> Found:
        shape = (*candidates.shape, self._events)
        return Found(
            candidates,
            np.zeros(shape, np.int32),
            np.zeros(shape, np.int32),
            np.zeros(shape, np.float32),
            np.zeros((*candidates.shape, f.SIGNALS), np.float32),
        )

    def fill(self, found: Found, row: int, state: UserState, add_counted: bool = False) -> None:
        """Searches one user's history for each of the row's candidates."""
        if not state.length:
            return
        candidates = found.candidates[row]
        followers = self._transitions.gather(state)
        if add_counted:
            self.retrieval.mix_in(state, *followers, self._counted, candidates)
        self._transitions.describe(candidates, found.signals[row, :, f.MATCH_SIGNALS :])
        self._content.describe(state, candidates, found.signals[row, :, -f.CONTENT_SIGNALS :])
        if self._gsu:
            self._gsu.search(state, row, *found)


def _general_search_unit(tables: SearchTables, config: GsuConfig) -> GeneralSearchUnit | None:
    if config.method == "none":
        return None
    if config.method == "exact":
        return GeneralSearchUnit(ExactScan(tables.item_vectors, config.events))
    lists = NeighbourLists(tables.neighbours, tables.neighbour_similarities)
    return GeneralSearchUnit(lists, searches=config.method != "recent")
