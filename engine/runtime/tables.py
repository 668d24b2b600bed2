"""What a bundle knows of each item, frozen at training."""

from typing import NamedTuple

import numpy as np

from engine.arrays import Array, Flags, Floats, Ints
from engine.features import TEXT_STEPS, UNKNOWN
from engine.search.tables import SearchTables


class RankTables(NamedTuple):
    """The ranker's inputs that stay the same from batch to batch, a row for each item."""

    item_vectors: Floats
    esu_vectors: Floats
    item_statistics: Floats


class Tables(NamedTuple):
    search: SearchTables
    rank: RankTables
    # The rank tables side by side. Row 0 is the mean item, and each other how a label's differ.
    label_profiles: Floats
    text_profiles: Floats  # how each axis of a text vector moves an item beyond that
    text_weights: Floats  # of the `TextEncoder`
    text_digests: Ints
    durations_ms: Ints  # 0 where unknown
    bought_again: Flags

    @classmethod
    def of(cls, arrays: dict[str, Array]) -> Tables:
        return cls(
            SearchTables(*(arrays[name] for name in SearchTables._fields)),
            RankTables(*(arrays[name] for name in RankTables._fields)),
            *(arrays[name] for name in cls._fields[2:]),
        )

    def arrays(self) -> dict[str, Array]:
        others = {name: getattr(self, name) for name in self._fields[2:]}
        return self.search._asdict() | self.rank._asdict() | others


def content_profiles(
    label_profiles: Floats, text_profiles: Floats, labels: Ints, text_vectors: Ints
) -> Floats:
    """Describes items by their content alone: the mean item, moved towards those like them."""
    present = (labels != UNKNOWN)[..., None]
    moves = (label_profiles[labels] * present).sum(1) / np.sqrt(np.maximum(present.sum(1), 1))
    profiles: Floats = label_profiles[0] + moves + text_vectors @ text_profiles / TEXT_STEPS
    return profiles
