"""What a bundle knows of each item, frozen at training."""

from typing import NamedTuple

import numpy as np

from engine.arrays import Array, Floats, Ints
from engine.features import UNKNOWN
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

    @classmethod
    def of(cls, arrays: dict[str, Array]) -> Tables:
        return cls(
            SearchTables(*(arrays[name] for name in SearchTables._fields)),
            RankTables(*(arrays[name] for name in RankTables._fields)),
            arrays["label_profiles"],
        )

    def arrays(self) -> dict[str, Array]:
        return self.search._asdict() | self.rank._asdict() | {"label_profiles": self.label_profiles}


def content_profiles(label_profiles: Floats, labels: Ints) -> Floats:
    """Describes items by their labels alone: the mean item, moved towards those that share them."""
    present = (labels != UNKNOWN)[..., None]
    moves = (label_profiles[labels] * present).sum(1)
    profiles: Floats = label_profiles[0] + moves / np.sqrt(np.maximum(present.sum(1), 1))
    return profiles
