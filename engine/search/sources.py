"""The sources that need no encoder. Each proposes candidates, and describes everyone's."""

import numpy as np

from engine.arrays import Floats, Ints
from engine.history.states import States
from engine.rules.permits import Permits
from engine.search import content, live, own_items, own_steps, shown, support, text, transitions
from engine.search.live_counts import LiveCounts
from engine.search.mixture import Source
from engine.search.tables import SearchTables
from engine.search.tally import Tally


class Sources:
    def __init__(self, tables: SearchTables, live_counts: LiveCounts | None) -> None:
        """`tables.content` and `text_vectors` have a row for every item that a history may hold."""
        self._tables, self.live_counts = tables, live_counts
        self._transitions = transitions.Transitions(tables.successors, tables.successor_shares)
        self._content = content.ContentMatch(tables.content, tables.label_shares)
        self._tally = Tally.empty(len(tables.content))
        self._latest_items = np.zeros(text.VISITS, np.int32)

    def propose(self, source: Source, states: States, permits: Permits, count: int) -> Ints:
        """Returns [users, count] of items that the users may be shown, best first and padded."""
        chosen = np.zeros((states.users, count), np.int32)
        tables, tally, live_counts = self._tables, self._tally, self.live_counts
        labels = tables.content, tables.label_shares
        match source:
            case "transitions":
                transitions.propose(states, permits, self._transitions, tally, chosen)
            case "current item":
                own_items.propose_current(states, permits, chosen)
            case "own steps":
                own_steps.propose(states, permits, tally, chosen)
            case "own recent items":
                own_items.propose_recent(states, permits, chosen)
            case "own frequent items":
                own_items.propose_frequent(states, permits, tally, chosen)
            case "own like items":
                own_items.propose_alike(states, permits, *labels, chosen)
            case "like items":
                content.propose(states, permits, *labels, tables.label_items, chosen)
            case "like text":
                lists = tables.text_neighbours, tables.text_similarities
                text.propose(states, permits, *lists, tally, self._latest_items, chosen)
            case "live steps" if live_counts:
                live.propose_successors(states, permits, live_counts, tally, chosen)
            case "popular now" if live_counts:
                return live.propose_popular(states, permits, live_counts, count)
        return chosen

    def describe(self, states: States, candidates: Ints, signals: Floats) -> None:
        """Writes every source's columns of `signals`, which start as zeros."""
        transitions.describe(states, self._transitions, self._tally, candidates, signals)
        signals[..., content.COLUMNS] = self._content.describe(states, candidates)
        own_steps.describe(states, self._tally, candidates, signals)
        own_items.describe(states, candidates, signals)
        shown.describe(states, self._tally, candidates, signals)
        if (vectors := self._tables.text_vectors).shape[1]:
            text.describe(states, vectors, self._latest_items, candidates, signals)
        if self.live_counts:
            live.describe(states, self.live_counts, self._tally, candidates, signals)
        support.describe(
            states, self._tables.support, self._tables.recent_support, candidates, signals
        )
