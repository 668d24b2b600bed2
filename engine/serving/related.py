"""The ways in which the GSU learns which items are like a candidate."""

import numpy as np

from engine.arrays import Floats, Ints
from engine.features import UNKNOWN
from engine.serving.gsu import SIMILARITY_STEPS, Related
from engine.serving.item_set import ITEM
from engine.serving.user_state import parts


def directions(item_vectors: Floats) -> Floats:
    """Items are alike by the cosine of their vectors, measured from the catalogue's mean."""
    centred = item_vectors - item_vectors[1:].mean(0)
    unit: Floats = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    return unit


def as_bytes(cosines: Floats) -> Ints:
    return np.asarray(np.round(cosines.clip(0, 1) * SIMILARITY_STEPS), np.uint8)


def _trained(candidates: Ints, items: int) -> Ints:
    return np.where(candidates < items, candidates, np.int32(UNKNOWN))


class NeighbourLists:
    def __init__(self, neighbours: Ints, similarities: Ints) -> None:
        self._neighbours, self._similarities = neighbours, similarities

    def __call__(self, states: Ints, candidates: Ints) -> Related:
        lists = _trained(candidates, len(self._neighbours))
        return Related(self._neighbours, self._similarities, lists)


class ExactScan:
    """Compares each candidate with all the user's items, so its cost grows with the history."""

    def __init__(self, item_vectors: Floats, events: int) -> None:
        self._directions, self._events = directions(item_vectors), events

    def __call__(self, states: Ints, candidates: Ints) -> Related:
        items = np.zeros((*candidates.shape, self._events), np.int32)
        similarities = np.zeros(items.shape, np.uint8)
        for user, own in enumerate(_trained(candidates, len(self._directions))):
            keys = parts(states[user]).table[:, ITEM]
            taken = np.sort(keys[keys > 0])
            cosines = self._directions[own] @ self._directions[taken].T
            cosines[own[:, None] == taken] = -2
            best = np.argsort(-cosines, axis=1, kind="stable")[:, : self._events]
            found = np.s_[user, :, : best.shape[1]]
            items[found] = np.where(taken[best] == own[:, None], UNKNOWN, taken[best])
            similarities[found] = as_bytes(np.take_along_axis(cosines, best, 1))
        lists = np.arange(candidates.size, dtype=np.int32).reshape(candidates.shape)
        return Related(items.reshape(lists.size, -1), similarities.reshape(lists.size, -1), lists)
