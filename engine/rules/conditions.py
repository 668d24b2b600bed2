"""Items' restrictions and categories as numbers in one array, which compiled code can check.

Items share few distinct ones, so each is stored once, and an item only holds two offsets. Nothing
here is ever evaluated for the whole catalogue: a search checks an item when it is about to win.

A set is its number of codes, followed by them. A rule is its number of clauses, followed by a
set of traits for each.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from engine.arrays import Ints

OPEN = NO_CATEGORIES = 0  # no clauses, or no codes
BANNED = 1  # one clause, which no trait satisfies
NO_CODE = -1


class Conditions:
    def __init__(self) -> None:
        self.array: Ints = np.array([0, 1, 0], np.int32)
        self._used = len(self.array)
        self._offsets: dict[Hashable, int] = {}
        self._traits: dict[tuple[str, str], int] = {}  # an attribute with a value
        self._categories: dict[str, int] = {}

    @property
    def has_restrictions(self) -> bool:
        return bool(self._traits)

    def add_rule(self, restrictions: Mapping[str, list[str]]) -> int:
        """Returns the offset. A user needs one of the values of each attribute, in any case."""
        if not restrictions:
            return OPEN
        numbers = [len(restrictions)]
        for name, values in sorted(restrictions.items()):
            traits = self._traits
            codes = {traits.setdefault((name, value.casefold()), len(traits)) for value in values}
            numbers += [len(codes), *sorted(codes)]
        return self._stored(numbers)

    def add_categories(self, categories: Iterable[str]) -> int:
        """Returns the offset."""
        known = self._categories
        codes = {known.setdefault(name.casefold(), len(known)) for name in categories}
        return self._stored([len(codes), *sorted(codes)]) if codes else NO_CATEGORIES

    def traits(self, attributes: Mapping[str, str]) -> list[int]:
        """Returns the codes of those of a user's attributes that any rule asks for."""
        pairs = ((name, value.casefold()) for name, value in attributes.items())
        return [self._traits[pair] for pair in pairs if pair in self._traits]

    def category_codes(self, categories: Iterable[str]) -> list[int]:
        return [self._categories.get(name.casefold(), NO_CODE) for name in categories]

    def _stored(self, numbers: Sequence[int]) -> int:
        if (offset := self._offsets.get(key := tuple(numbers))) is None:
            offset = self._offsets[key] = self._used
            self._used += len(numbers)
            if self._used > len(self.array):
                self.array = np.concatenate([self.array, np.zeros(self._used, np.int32)])
            self.array[offset : self._used] = numbers
        return offset
