"""The items' records as they are now. A model knows them only as they were at its training."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from engine.arrays import Flags
from schemas.catalogue import Item

OPEN, BANNED = 0, 1  # rules
_Restrictions = tuple[tuple[str, frozenset[str]], ...]
_CACHED = 4096
_SPARE_ITEMS = 2000


class Change(NamedTuple):
    item_id: str
    record: Item | None  # an item may be blocked before it has one
    blocked: bool = False


class Entry(NamedTuple):
    stamp: int
    rule: int
    has_record: bool = False
    category_set: int = 0
    creator: str | None = None
    duration_ms: int | None = None


_NO_ENTRY = Entry(0, OPEN)


class LiveCatalogue:
    """Items share few distinct restrictions and sets of categories, so each is judged once."""

    def __init__(self) -> None:
        self.stamp = 0
        self.category_sets: list[tuple[str, ...]] = [()]
        self._entries: dict[str, Entry] = {}  # in the order of their last change
        self._category_set_of: dict[tuple[str, ...], int] = {(): 0}
        self._rule_of: dict[_Restrictions | None, int] = {(): OPEN, None: BANNED}
        self._restricted: tuple[str, ...] = ()  # the attributes that any rule names
        self._allowed: dict[tuple[str | None, ...], Flags] = {}
        self._spares: dict[frozenset[str], list[str]] = {}

    def __getitem__(self, item_id: str) -> Entry:
        return self._entries.get(item_id, _NO_ENTRY)

    def apply(self, changes: Iterable[Change]) -> None:
        self._spares.clear()
        for item_id, record, blocked in changes:
            item, item_id = record or Item(item_id), sys.intern(item_id)
            categories = tuple(dict.fromkeys(item.categories))
            if categories not in self._category_set_of:
                self._category_set_of[categories] = len(self.category_sets)
                self.category_sets.append(categories)
            self._entries.pop(item_id, None)
            self._entries[item_id] = Entry(
                self.stamp + 1,
                BANNED if blocked or not item.available else self._rule(item.restrictions),
                record is not None,
                self._category_set_of[categories],
                item.creator and sys.intern(item.creator),
                item.duration_ms,
            )
        self.stamp += 1

    def changed_since(self, stamp: int) -> list[tuple[str, Entry]]:
        """Oldest first. From stamp 0, another thread may be applying changes."""
        if not stamp:
            return list(self._entries.copy().items())
        newest_first = reversed(self._entries.items())
        return list(takewhile(lambda pair: pair[1].stamp > stamp, newest_first))[::-1]

    def allowed(self, attributes: Mapping[str, str]) -> Flags:
        """For each rule. A user who lacks a restricted attribute is not shown the item."""
        values = tuple(map(attributes.get, self._restricted))
        if (allowed := self._allowed.get(values)) is None:
            own = {name: value.casefold() for name, value in attributes.items()}
            if len(self._allowed) == _CACHED:
                self._allowed.clear()
            allowed = self._allowed[values] = np.array(
                [
                    rule is not None and all(own.get(name) in permitted for name, permitted in rule)
                    for rule in self._rule_of
                ]
            )
        return allowed

    def in_categories(self, wanted: frozenset[str]) -> Flags:
        """For each set of categories, whether it has one of the wanted, in any letter case."""
        folded = frozenset(map(str.casefold, wanted))
        return np.array(
            [not folded.isdisjoint(map(str.casefold, own)) for own in self.category_sets]
        )

    def spare_items(self, categories: frozenset[str]) -> list[str]:
        """The latest, to fill up a list of which trending has too few."""
        if categories not in self._spares:
            if len(self._spares) == _CACHED:
                self._spares.clear()
            self._spares[categories] = list(islice(self._latest(categories), _SPARE_ITEMS))
        return self._spares[categories]

    def _latest(self, categories: frozenset[str]) -> Iterator[str]:
        fits = self.in_categories(categories).tolist() if categories else None
        for item_id, entry in reversed(self._entries.items()):
            if entry.has_record and entry.rule != BANNED and (not fits or fits[entry.category_set]):
                yield item_id

    def _rule(self, restrictions: Mapping[str, list[str]]) -> int:
        rule = tuple(
            (name, frozenset(map(str.casefold, restrictions[name])))
            for name in sorted(restrictions)
        )
        if rule not in self._rule_of:
            self._rule_of[rule] = len(self._rule_of)
            self._restricted = tuple({*self._restricted, *restrictions})
            self._allowed.clear()
        return self._rule_of[rule]
