"""The live catalogue in one model's numbering."""

import zlib
from collections.abc import Sequence
from itertools import islice

import numpy as np

from engine.arrays import Array, Flags, Floats, Ints
from engine.features import UNKNOWN
from engine.history.history import History
from engine.history.item_numbers import ItemNumbers
from engine.history.states import States
from engine.rules.catalogue import Entry, LiveCatalogue, offsets_of
from engine.rules.permits import Permits
from engine.rules.policy import Ask
from engine.rules.resting import Resting
from engine.runtime.tables import RankTables, Tables, content_profiles
from engine.search.new_items import best_new_items
from engine.vocabulary import Vocabulary, content_labels

NEW_ITEMS = 2048  # the latest that are explored, and have a vector from their content
_FAR_BELOW = 1000  # logits
_NOTHING: Ints = np.empty(0, np.int32)


class ModelItems:
    """The ranker's tables have a row for each item of the vocabulary. Then comes one for any item
    that is known only from events, and one for each of the latest new items on offer."""

    def __init__(self, tables: Tables, vocabulary: Vocabulary, exclude_seen: bool) -> None:
        self._vocabulary, self._exclude_seen = vocabulary, exclude_seen
        self._label_profiles, self._bought_again = tables.label_profiles, tables.bought_again
        self.numbers, self.trained = ItemNumbers(vocabulary), len(vocabulary)
        capacity, trained = self.numbers.capacity, np.arange(self.trained, dtype=np.int32)
        self.tables = RankTables(*map(_with_spare_rows, tables.rank))
        self.search_tables = tables.search._replace(
            item_vectors=self.tables.item_vectors[: self.trained],
            content=_with_zeros(tables.search.content, capacity),
        )
        self.centre: Floats = self.search_tables.item_vectors[1:].mean(0)
        self.row_of = np.full(capacity, self.trained, np.int32)
        self.row_of[: self.trained] = trained
        self.input_items = _with_zeros(trained * (tables.search.support > 0), capacity)
        self.durations_ms = _with_zeros(tables.durations_ms, capacity)
        self.is_new = np.zeros(capacity, np.bool_)
        self._offsets = np.zeros((capacity, 2), np.int32)
        self._catalogue, self._applied = LiveCatalogue(), 0
        self._untrained_on_offer: dict[int, None] = {}  # the latest last
        self._with_rows = _NOTHING
        self._describe_new()

    def apply_changes(self, catalogue: LiveCatalogue) -> bool:
        """Returns whether the rows of new items changed."""
        self._catalogue, latest = catalogue, catalogue.changes
        changes, self._applied = catalogue.changed_since(self._applied), latest
        items = self.numbers.assign([item_id for item_id, _ in changes])
        self._offsets[items] = offsets_of([entry for _, entry in changes])
        untrained = np.flatnonzero((self.input_items[items] == UNKNOWN) & (items != UNKNOWN))
        for place, item in zip(untrained.tolist(), items[untrained].tolist(), strict=True):
            self._note_untrained(item, changes[place][1])
        if len(untrained):
            self._describe_new()
        return len(untrained) > 0

    def permits(
        self, histories: Sequence[History], ask: Ask, resting: Resting | None = None
    ) -> Permits:
        own = [resting.get(history.user_id) for history in histories] if resting else []
        return Permits.build(
            self._offsets,
            self._catalogue.conditions,
            [history.attributes for history in histories],
            ask.categories,
            self.numbers.find(list(ask.excluded)) if ask.excluded else _NOTHING,
            self._exclude_seen,
            [self.numbers.find(item_ids) if item_ids else _NOTHING for item_ids in own],
            self._bought_again,
        )

    def is_bought_again(self, item_id: str) -> bool:
        (item,) = self._vocabulary.items([item_id])
        return bool(self._bought_again[item if item < len(self._bought_again) else UNKNOWN])

    @property
    def has_new_items(self) -> bool:
        return len(self.new_items) > 0

    def new_candidates(
        self, users: tuple[States, Floats], permits: Permits, seeds: Ints, count: int, first: Flags
    ) -> Ints:
        """Returns for each user the unseen new items whose content suits them best.

        Those of `new_items` that are flagged `first` go before all the others.
        """
        states, vectors = users
        scores = vectors @ self._new_vectors.T
        scores[:, ~first] -= _FAR_BELOW
        return best_new_items(states, permits, self.new_items, self._hashes, scores, seeds, count)

    def _note_untrained(self, item: int, entry: Entry) -> None:
        self._untrained_on_offer.pop(item, None)
        self.is_new[item] = entry.is_on_offer
        if entry.is_on_offer:
            self._untrained_on_offer[item] = None
        self.durations_ms[item] = entry.duration_ms or self.durations_ms[item]
        content = self.search_tables.content[item]
        names = content_labels(entry.duration_ms, entry.creator, entry.categories)
        labels = self._vocabulary.labels(names)[: len(content)]
        content[:] = labels + [UNKNOWN] * (len(content) - len(labels))

    def _describe_new(self) -> None:
        latest = np.fromiter(islice(reversed(self._untrained_on_offer), NEW_ITEMS), np.int32)
        rowless = latest[latest >= self.trained]
        self.row_of[self._with_rows] = self.trained
        self.row_of[rowless] = self.trained + 1 + np.arange(len(rowless))
        labels = self.search_tables.content[np.append(UNKNOWN, rowless)]
        ends = np.cumsum([table.shape[1] for table in self.tables])
        described = np.hsplit(content_profiles(self._label_profiles, labels), ends[:-1])
        for table, rows in zip(self.tables, described, strict=True):
            table[self.trained : self.trained + len(rows)] = rows
        self.new_items, self._with_rows = latest, rowless
        self._new_vectors = self.tables.item_vectors[self.row_of[latest]]
        hashes = [zlib.crc32(item_id.encode()) >> 1 for item_id in self.numbers.item_ids[latest]]
        self._hashes = np.array(hashes, np.int32)


def _with_spare_rows(table: Array) -> Array:
    return np.concatenate([table, np.repeat(table[:1], 1 + NEW_ITEMS, 0)])


def _with_zeros(table: Array, rows: int) -> Array:
    longer = np.zeros((rows, *table.shape[1:]), table.dtype)
    longer[: len(table)] = table
    return longer
