"""Candidates among the items on offer that the model has no interactions with."""

import numpy as np

from engine.arrays import FloatMatrix, Floats, Ints, IntVector, LongVector
from engine.history.states import States
from engine.loops import loop
from engine.rules.permits import Permits
from engine.search.selection import best_allowed

_JITTER = 1.0  # in logits, so that new items of like content take turns


def best_new_items(
    states: States,
    permits: Permits,
    items: Ints,
    hashes: Ints,
    scores: Floats,
    seeds: Ints,
    count: int,
) -> Ints:
    """Returns each user's best unseen items. `hashes` are of their ids, which processes share."""
    jittered = np.empty_like(scores)
    _jitter(hashes, seeds, scores, jittered)
    return best_allowed(states, permits._replace(exclude_seen=True), items[None], jittered, count)


@loop
def _jitter(
    hashes: IntVector, seeds: LongVector, scores: FloatMatrix, jittered: FloatMatrix
) -> None:
    for user in range(len(scores)):
        seed = np.uint32(seeds[user])
        for column in range(len(hashes)):
            mixed = np.uint32(np.uint32(hashes[column] ^ seed) * np.uint32(0x9E3779B1))
            share = np.float32(np.int32(mixed >> np.uint32(16))) * np.float32(_JITTER / 0x10000)
            jittered[user, column] = scores[user, column] + share
