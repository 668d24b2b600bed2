"""Numbers every item that a model meets, so that an untrained one has an identity too."""

from collections.abc import Sequence

import numpy as np

from engine.arrays import Ints
from engine.features import UNKNOWN
from engine.vocabulary import Vocabulary

MAX_UNTRAINED_ITEMS = 1_000_000  # for one model; later ones are unknown until the next


class ItemNumbers:
    """The vocabulary's items keep their indices, and the others follow in order of appearance.

    A table with a row for each number is made of zeros, so its unused pages take no memory.
    """

    def __init__(self, vocabulary: Vocabulary, untrained: int = MAX_UNTRAINED_ITEMS) -> None:
        self.vocabulary, self.capacity = vocabulary, len(vocabulary) + untrained
        self.item_ids = np.full(self.capacity, "", object)
        self.item_ids[: len(vocabulary)] = vocabulary.item_ids
        self._untrained: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.vocabulary) + len(self._untrained)

    def find(self, item_ids: Sequence[str]) -> Ints:
        """Returns `UNKNOWN` for an item without a number. It is for ids that a request names."""
        numbers = self.vocabulary.items(item_ids)
        for place in np.flatnonzero(numbers == UNKNOWN).tolist():
            numbers[place] = self._untrained.get(item_ids[place], UNKNOWN)
        return numbers

    def assign(self, item_ids: Sequence[str]) -> Ints:
        """Gives a number to each item that has none, and returns them all."""
        numbers = self.vocabulary.items(item_ids)
        for place in np.flatnonzero(numbers == UNKNOWN).tolist():
            numbers[place] = self._untrained.get(item_ids[place]) or self._add(item_ids[place])
        return numbers

    def _add(self, item_id: str) -> int:
        if (number := len(self)) == self.capacity:
            return UNKNOWN
        self._untrained[item_id], self.item_ids[number] = number, item_id
        return number
