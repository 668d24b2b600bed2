"""Candidates among the items that are newer than the model."""

import numpy as np

from engine.arrays import FloatMatrix, Floats, Ints, IntVector, LongVector
from engine.history.item_set import ABSENT, find
from engine.history.states import States, state_of
from engine.loops import loop
from engine.rules.permits import Permits
from engine.search.selection import best_allowed

_JITTER = 1.0  # in logits, so that new items of like content take turns


def best_new_items(
    states: States,
    permits: Permits,
    rows: Ints,
    keys: Ints,
    scores: Floats,
    seeds: Ints,
    count: int,
) -> Ints:
    """Returns each user's best unseen items. Each item has a row in the tables, and a key."""
    jittered = np.empty_like(scores)
    _jitter_unseen(states, keys, seeds, scores, jittered)
    return best_allowed(states, permits, rows[None], jittered, min(count, len(rows)))


@loop
def _jitter_unseen(
    states: States, keys: IntVector, seeds: LongVector, scores: FloatMatrix, jittered: FloatMatrix
) -> None:
    for user in range(len(scores)):
        state = state_of(states, user)
        for column in range(len(keys)):
            mixed = (keys[column] ^ seeds[user]) * 0x2545F4914F6CDD1D >> 40 & 0xFFFF
            jittered[user, column] = scores[user, column] + _JITTER * mixed / 0x10000
            if find(state, keys[column]) != ABSENT:
                jittered[user, column] = -np.inf
