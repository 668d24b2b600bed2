"""The items' records as they are now. A model knows them only as they were at its training."""

import heapq
import sys
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from engine.arrays import Flags, Ints
from engine.rules.conditions import BANNED, Conditions
from engine.rules.entry import NO_ATTRIBUTES, NO_ENTRY, Entry
from engine.rules.filters import Kind, kind_of
from engine.rules.permits import Permits
from engine.text.item_text import ItemText
from schemas.catalogue import Item

_LATEST_ITEMS = 2000
_LATEST_TEXTS = 10_000
_STANDARD_KINDS: dict[str, Kind] = {
    "item_id": "text",
    "categories": "text",
    "creator": "text",
    "duration_ms": "number",
}


class Change(NamedTuple):
    item_id: str
    record: Item | None  # an item may be blocked before it has one
    blocked: bool = False


class LiveCatalogue:
    """A change costs the same, and so does a check, however large the catalogue is."""

    def __init__(self) -> None:
        self.changes = 0
        self.conditions = Conditions()
        self.item_ids = [""]  # by row
        self.field_kinds = {name: {kind} for name, kind in _STANDARD_KINDS.items()}  # ever seen
        self._changing = threading.Lock()
        self._entries: dict[str, Entry] = {}  # in the order of their last change
        # Only the latest new or changed ones, since a model has those that it was trained with.
        self.texts: OrderedDict[str, ItemText] = OrderedDict()
        self._category_sets: dict[tuple[str, ...], tuple[tuple[str, ...], int]] = {}
        # The latest items on offer in each category, and under None in any.
        self._latest: dict[str | None, OrderedDict[str, int]] = defaultdict(OrderedDict)

    def __getitem__(self, item_id: str) -> Entry:
        return self._entries.get(item_id, NO_ENTRY)

    def is_withdrawn(self, item_id: str) -> bool:
        """Returns whether the item is unavailable or blocked."""
        return self[item_id].rule == BANNED

    def apply(self, changes: Iterable[Change]) -> None:
        with self._changing:
            self._apply(changes)

    def snapshot(self) -> tuple[int, int]:
        """Returns the numbers of changes and of rows, as of one moment."""
        with self._changing:
            return self.changes, len(self.item_ids)

    def _apply(self, changes: Iterable[Change]) -> None:
        for item_id, record, blocked in changes:
            item, item_id = record or Item(item_id), sys.intern(item_id)
            categories, category_set = self._shared(tuple(dict.fromkeys(item.categories)))
            is_banned = blocked or not item.available
            entry = Entry(
                self.changes + 1,
                BANNED if is_banned else self.conditions.add_rule(item.restrictions),
                category_set,
                self[item_id].row or self._new_row(item_id),
                record is not None,
                categories,
                item.creator and sys.intern(item.creator),
                item.duration_ms,
                item.attributes or NO_ATTRIBUTES,
                self._note_text(item_id, ItemText.of(item)),
            )
            self._update_latest(item_id, self._entries.pop(item_id, NO_ENTRY), entry)
            self._entries[item_id] = entry
            self.changes += 1
            for name, value in item.attributes.items():
                if (kind := kind_of(value)) not in self.field_kinds.get(name, ()):
                    self.field_kinds[name] = {*self.field_kinds.get(name, ()), kind}

    def _new_row(self, item_id: str) -> int:
        self.item_ids.append(item_id)
        return len(self.item_ids) - 1

    def changed_since(self, changes: int) -> list[tuple[str, Entry]]:
        """Returns the oldest first. Any thread may call it."""
        with self._changing:
            if changes:
                newest_first = reversed(self._entries.items())
                return list(takewhile(lambda pair: pair[1].number > changes, newest_first))[::-1]
            entries = self._entries.copy()
        return list(entries.items())

    def allowed(
        self,
        item_ids: Sequence[str],
        attributes: Mapping[str, str],
        categories: Iterable[str],
        selected: Flags | None = None,
    ) -> list[bool]:
        """Returns whether a user with these attributes may be shown each item."""
        offsets = offsets_of(list(map(self.__getitem__, item_ids)))
        permits = Permits.build(
            offsets, self.conditions, [attributes], categories, selected=selected
        )
        allowed: list[bool] = permits.allowed_items().tolist()
        return allowed

    def latest_items(self, categories: frozenset[str]) -> Iterator[str]:
        """Returns the newest items on offer first, to fill up a list that trending leaves short."""
        names: Sequence[str | None] = [name.casefold() for name in categories] or [None]
        lists = (reversed(self._latest[name].items()) for name in names if name in self._latest)
        newest_first = heapq.merge(*lists, key=lambda pair: pair[1], reverse=True)
        return (item_id for item_id, _ in islice(newest_first, _LATEST_ITEMS))

    def _note_text(self, item_id: str, text: ItemText) -> int:
        """Returns its digest."""
        if (digest := text.digest) != self[item_id].text_digest:
            self.texts[item_id] = text
            self.texts.move_to_end(item_id)
            if len(self.texts) > _LATEST_TEXTS:
                self.texts.popitem(last=False)
        return digest

    def _shared(self, categories: tuple[str, ...]) -> tuple[tuple[str, ...], int]:
        if categories not in self._category_sets:
            self._category_sets[categories] = categories, self.conditions.add_categories(categories)
        return self._category_sets[categories]

    def _update_latest(self, item_id: str, old: Entry, new: Entry) -> None:
        for name in (None, *map(str.casefold, old.categories)) if old.is_on_offer else ():
            self._latest[name].pop(item_id, None)
        for name in (None, *map(str.casefold, new.categories)) if new.is_on_offer else ():
            latest = self._latest[name]
            latest[item_id] = new.number
            if len(latest) > 2 * _LATEST_ITEMS:  # the rest stand in for those that are withdrawn
                latest.popitem(last=False)


def offsets_of(entries: Sequence[Entry]) -> Ints:
    """Returns the rows of `Permits.offsets`."""
    return np.array(
        [(each.rule, each.category_set, each.row) for each in entries], np.int32
    ).reshape(-1, 3)
