"""What one model knows of each item, including those that came after its training."""

import zlib
from collections.abc import Sequence
from itertools import islice

import numpy as np

from engine.arrays import Array, Flags, Floats, Ints
from engine.features import UNKNOWN
from engine.history.item_numbers import ItemNumbers
from engine.history.states import States
from engine.rules.catalogue import Change, LiveCatalogue
from engine.rules.entry import Entry
from engine.rules.permits import Permits
from engine.runtime.bundle import Bundle
from engine.runtime.tables import RankTables, content_profiles
from engine.search import text
from engine.search.new_items import best_new_items
from engine.serving.new_texts import NewTexts
from engine.text.item_text import ItemText
from engine.vocabulary import content_labels

NEW_ITEMS = 2048  # the latest that are explored, and have a vector from their content
_FAR_BELOW = 1000  # logits
_TEXT_WEIGHT = 8  # logits for a new item whose text equals that of the user's latest
_NOTHING: Ints = np.empty(0, np.int32)


class ModelItems:
    """The ranker's tables have a row for each item of the vocabulary. Then comes one for any item
    that is known only from events, and one for each of the latest new items on offer."""

    def __init__(self, bundle: Bundle) -> None:
        tables, vocabulary = bundle.tables, bundle.vocabulary
        self._vocabulary = vocabulary
        self._profiles = tables.label_profiles, tables.text_profiles
        self._texts = NewTexts(bundle.text_encoder) if bundle.text_encoder else None
        self.numbers, self.trained = ItemNumbers(vocabulary), len(vocabulary)
        capacity, trained = self.numbers.capacity, np.arange(self.trained, dtype=np.int32)
        self.tables = RankTables(*map(_with_spare_rows, tables.rank))
        self.search_tables = tables.search._replace(
            item_vectors=self.tables.item_vectors[: self.trained],
            content=_with_zeros(tables.search.content, capacity),
            text_vectors=_with_zeros(tables.search.text_vectors, capacity),
        )
        self._text_digests = _with_zeros(tables.text_digests, capacity)
        self.centre: Floats = self.search_tables.item_vectors[1:].mean(0)
        self.row_of = np.full(capacity, self.trained, np.int32)
        self.row_of[: self.trained] = trained
        self.input_items = _with_zeros(trained * (tables.search.support > 0), capacity)
        self.durations_ms = _with_zeros(tables.durations_ms, capacity)
        self.is_new = np.zeros(capacity, np.bool_)
        self._catalogue = LiveCatalogue()
        self.revision = 0  # of the new items' rows
        self._untrained_on_offer: dict[int, None] = {}  # the latest last
        self._with_rows = _NOTHING
        self._describe_new()

    def prepare(self, changes: Sequence[Change]) -> None:
        """Does the slow part of some coming changes. Any thread may call it."""
        if self._texts:
            records = [change.record for change in changes if change.record]
            items = self.numbers.find([record.item_id for record in records]).tolist()
            untrained = [
                (record.item_id, own)
                for record, item in zip(records, items, strict=True)
                if self.input_items[item] == UNKNOWN
                and (own := ItemText.of(record)).digest != self._text_digests[item]
            ]
            self._texts.prepare(untrained[-NEW_ITEMS:])

    def apply(self, catalogue: LiveCatalogue, items: Ints, entries: Sequence[Entry]) -> bool:
        """Returns whether the rows of new items changed."""
        self._catalogue = catalogue
        untrained = np.flatnonzero((self.input_items[items] == UNKNOWN) & (items != UNKNOWN))
        for place, item in zip(untrained.tolist(), items[untrained].tolist(), strict=True):
            self._note_untrained(item, entries[place])
        if len(untrained):
            self._encode_texts(items[untrained])
            self._describe_new()
        return len(untrained) > 0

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
        if self._texts:
            sums = np.zeros((states.users, self._new_texts.shape[1]), np.float32)
            latest = np.zeros(text.VISITS, np.int32)
            text.summarise(states, self.search_tables.text_vectors, latest, sums)
            scores += _TEXT_WEIGHT * sums @ self._new_texts.T
        scores[:, ~first] -= _FAR_BELOW
        return best_new_items(states, permits, self.new_items, self._hashes, scores, seeds, count)

    def _note_untrained(self, item: int, entry: Entry) -> None:
        self._untrained_on_offer.pop(item, None)
        self.is_new[item] = entry.is_on_offer
        if entry.is_on_offer:
            self._untrained_on_offer[item] = None
        self.durations_ms[item] = entry.duration_ms or self.durations_ms[item]
        content = self.search_tables.content[item]
        names = content_labels(
            entry.duration_ms,
            entry.creator,
            entry.categories,
            entry.attributes,
            self._vocabulary.names.item_attributes,
        )
        labels = self._vocabulary.labels(names)[: len(content)]
        content[:] = labels + [UNKNOWN] * (len(content) - len(labels))

    def _encode_texts(self, untrained: Ints) -> None:
        """Gives a vector to the latest of these items whose text is new to the model."""
        if not self._texts:
            return
        changed, catalogue = {}, self._catalogue
        for item in untrained.tolist():
            item_id = self.numbers.item_ids[item]
            is_changed = catalogue[item_id].text_digest != self._text_digests[item]
            if is_changed and (own := catalogue.texts.get(item_id)):
                changed[item] = (item_id, own)
        items = list(changed)[-NEW_ITEMS:]
        for item, vector in zip(
            items, self._texts.vectors([changed[each] for each in items]), strict=True
        ):
            self.search_tables.text_vectors[item] = vector
            self._text_digests[item] = changed[item][1].digest

    def _describe_new(self) -> None:
        latest = np.fromiter(islice(reversed(self._untrained_on_offer), NEW_ITEMS), np.int32)
        rowless = latest[latest >= self.trained]
        self.row_of[self._with_rows] = self.trained
        self.row_of[rowless] = self.trained + 1 + np.arange(len(rowless))
        search, items = self.search_tables, np.append(UNKNOWN, rowless)
        profiles = content_profiles(
            *self._profiles, search.content[items], search.text_vectors[items]
        )
        ends = np.cumsum([table.shape[1] for table in self.tables])
        described = np.hsplit(profiles, ends[:-1])
        for table, rows in zip(self.tables, described, strict=True):
            table[self.trained : self.trained + len(rows)] = rows
        self.new_items, self._with_rows, self.revision = latest, rowless, self.revision + 1
        self._new_vectors = self.tables.item_vectors[self.row_of[latest]]
        self._new_texts = search.text_vectors[latest].astype(np.float32)
        hashes = [zlib.crc32(item_id.encode()) >> 1 for item_id in self.numbers.item_ids[latest]]
        self._hashes = np.array(hashes, np.int32)


def _with_spare_rows(table: Array) -> Array:
    return np.concatenate([table, np.repeat(table[:1], 1 + NEW_ITEMS, 0)])


def _with_zeros(table: Array, rows: int) -> Array:
    longer = np.zeros((rows, *table.shape[1:]), table.dtype)
    longer[: len(table)] = table
    return longer
