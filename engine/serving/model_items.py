"""The live catalogue in one model's numbering: its trained items, then rows for newer ones."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from engine.arrays import Array, Floats, Ints
from engine.features import UNKNOWN
from engine.history.history import History
from engine.history.states import States
from engine.rules.catalogue import Entry, LiveCatalogue, offsets_of
from engine.rules.permits import Permits
from engine.rules.policy import Ask
from engine.runtime.tables import RankTables, Tables
from engine.search.new_items import best_new_items
from engine.vocabulary import Vocabulary, content_labels

NEW_ITEMS = 2048  # the latest that are candidates
_NOTHING: Ints = np.empty(0, np.int32)


class ModelItems:
    def __init__(self, tables: Tables, vocabulary: Vocabulary, exclude_seen: bool) -> None:
        self._vocabulary, self._exclude_seen = vocabulary, exclude_seen
        self._label_profiles = tables.label_profiles
        self.trained = len(vocabulary)
        self.tables = RankTables(*map(_with_spare_rows, tables.rank))
        self.item_ids = _with_spare_rows(vocabulary.item_ids)
        vectors = self.tables.item_vectors[: self.trained]
        self.search_tables = tables.search._replace(
            item_vectors=vectors, content=_with_spare_rows(tables.search.content)
        )
        self.centre: Floats = vectors[1:].mean(0)
        self._offsets = np.zeros((len(self.item_ids), 2), np.int32)
        self._catalogue, self._applied = LiveCatalogue(), 0
        self._untrained: dict[str, Entry] = {}
        self._new_rows: dict[str, int] = {}
        self._new_keys: Ints = np.empty(0, np.int32)

    def apply_changes(self, catalogue: LiveCatalogue) -> bool:
        """Returns whether the rows of new items changed."""
        self._catalogue, latest, untrained = catalogue, catalogue.changes, False
        changes, self._applied = catalogue.changed_since(self._applied), latest
        rows = self._vocabulary.items([item_id for item_id, _ in changes])
        self._offsets[rows] = offsets_of([entry for _, entry in changes])
        for item_id, entry in map(changes.__getitem__, np.flatnonzero(rows == UNKNOWN).tolist()):
            untrained = True
            self._untrained.pop(item_id, None)
            if entry.is_on_offer:
                self._untrained[item_id] = entry
        if untrained:
            self._describe_new(dict(islice(reversed(self._untrained.items()), NEW_ITEMS)))
        return untrained

    def rows(self, item_ids: Sequence[str]) -> Ints:
        rows = self._vocabulary.items(item_ids)
        for place in np.flatnonzero(rows == UNKNOWN).tolist():
            rows[place] = self._new_rows.get(item_ids[place], UNKNOWN)
        return rows

    def permits(self, histories: Sequence[History], ask: Ask) -> Permits:
        return Permits.build(
            self._offsets,
            self._catalogue.conditions,
            [history.attributes for history in histories],
            ask.categories,
            self.rows(list(ask.excluded)) if ask.excluded else _NOTHING,
            self._exclude_seen,
        )

    @property
    def has_new_items(self) -> bool:
        return bool(self._new_rows)

    def new_candidates(
        self, states: States, vectors: Floats, permits: Permits, seeds: Ints, count: int
    ) -> Ints:
        """For each user, the unseen new items whose content suits them best."""
        rows = np.arange(len(self._new_keys), dtype=np.int32) + self.trained
        scores = vectors @ self.tables.item_vectors[self.trained : self.trained + len(rows)].T
        return best_new_items(states, permits, rows, self._new_keys, scores, seeds, count)

    def _describe_new(self, new: dict[str, Entry]) -> None:
        """A new item is the mean item, moved towards the trained ones that share its labels."""
        rows = np.arange(len(new)) + self.trained
        self._new_rows = dict(zip(new, rows.tolist(), strict=True))
        self._new_keys, self.item_ids[rows] = self._vocabulary.keys(list(new)), list(new)
        self._offsets[rows] = offsets_of(list(new.values()))
        content = self.search_tables.content
        content[rows] = UNKNOWN
        for row, entry in zip(rows.tolist(), new.values(), strict=True):
            names = content_labels(entry.duration_ms, entry.creator, entry.categories)
            labels = self._vocabulary.labels(names)[: content.shape[1]]
            content[row, : len(labels)] = labels
        present = (content[rows] != UNKNOWN)[..., None]
        moves = (self._label_profiles[content[rows]] * present).sum(1)
        profiles = self._label_profiles[0] + moves / np.sqrt(np.maximum(present.sum(1), 1))
        ends = np.cumsum([table.shape[1] for table in self.tables])
        for table, columns in zip(self.tables, np.hsplit(profiles, ends[:-1]), strict=True):
            table[rows] = columns


def _with_spare_rows(table: Array) -> Array:
    return np.concatenate([table, np.repeat(table[:1], NEW_ITEMS, 0)])
