from typing import NamedTuple

from engine.arrays import Floats, Ints


class SearchTables(NamedTuple):
    """What the search knows of each item, frozen at training."""

    item_vectors: Floats
    neighbours: Ints
    neighbour_similarities: Ints
    successors: Ints
    successor_shares: Floats
    content: Ints
    label_shares: Floats  # a row for each label
