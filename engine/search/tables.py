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
    label_items: Ints  # for each label, the most taken items that have it
    support: Floats  # the log of one plus the interactions that the encoder learned from
    recent_support: Floats  # the same, with the log's earlier interactions faded
    text_vectors: Ints  # without columns, if the items have no text
    text_neighbours: Ints
    text_similarities: Ints
