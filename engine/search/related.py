"""The ways in which the GSU learns which items are like a candidate."""

import numpy as np

from engine.arrays import ByteMatrix, Floats, IntCube, IntMatrix, Ints, IntVector, LongVector
from engine.features import UNKNOWN
from engine.history.states import States, item_of, state_of
from engine.loops import count_bits, loop
from engine.rules.permits import holds
from engine.search.gsu import SIMILARITY_STEPS, Related

_UNLIKE = 32  # bits in which two signatures differ, from which on there is no likeness at all


def directions(item_vectors: Floats) -> Floats:
    """Items are alike by the cosine of their vectors, measured from the catalogue's mean."""
    centred = item_vectors - item_vectors[1:].mean(0)
    unit: Floats = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    return unit


def as_bytes(cosines: Floats) -> Ints:
    return np.asarray(np.round(cosines.clip(0, 1) * SIMILARITY_STEPS), np.uint8)


def _trained(candidates: Ints, items: int) -> Ints:
    return np.where(candidates < items, candidates, np.int32(UNKNOWN))


def _distinct_items(states: States, user: int, trained: int) -> Ints:
    items = states.tokens_of(user)["item"]
    return np.unique(items[(items != UNKNOWN) & (items < trained)])


class NeighbourLists:
    def __init__(self, neighbours: Ints, similarities: Ints) -> None:
        self._neighbours, self._similarities = neighbours, similarities

    def __call__(self, states: States, candidates: Ints) -> Related:
        lists = _trained(candidates, len(self._neighbours))
        return Related(self._neighbours, self._similarities, lists)


class ExactScan:
    """Compares each candidate with all the user's items, so its cost grows with the history."""

    def __init__(self, item_vectors: Floats, events: int) -> None:
        self._directions, self._events = directions(item_vectors), events

    def __call__(self, states: States, candidates: Ints) -> Related:
        items = np.zeros((*candidates.shape, self._events), np.int32)
        similarities = np.zeros(items.shape, np.uint8)
        for user, own in enumerate(_trained(candidates, len(self._directions))):
            taken = _distinct_items(states, user, len(self._directions))
            cosines = self._directions[own] @ self._directions[taken].T
            cosines[own[:, None] == taken] = -2
            best = np.argsort(-cosines, axis=1, kind="stable")[:, : self._events]
            found = np.s_[user, :, : best.shape[1]]
            items[found] = np.where(taken[best] == own[:, None], UNKNOWN, taken[best])
            similarities[found] = as_bytes(np.take_along_axis(cosines, best, 1))
        return _a_list_each(items, similarities)


class SimHash:
    """Compares 64-bit signatures with those of all the user's items: a scan, but a cheap one."""

    def __init__(self, item_vectors: Floats, events: int) -> None:
        planes = np.random.RandomState(0).normal(size=(item_vectors.shape[1], 64))  # never changes
        sides = directions(item_vectors) @ planes.astype(np.float32) > 0
        self._signatures, self._events = np.packbits(sides, axis=1).view(np.int64).ravel(), events
        self._similarities = as_bytes(np.cos(np.pi * np.arange(65) / 64))

    def __call__(self, states: States, candidates: Ints) -> Related:
        own = _trained(candidates, len(self._signatures))
        items = np.zeros((*candidates.shape, self._events), np.int32)
        distances = np.full(items.shape, _UNLIKE, np.uint8)
        for user in range(states.users):
            taken = _distinct_items(states, user, len(self._signatures))
            _nearest_signatures(own[user], taken, self._signatures, items[user], distances[user])
        return _a_list_each(items, self._similarities[distances])


@loop
def _nearest_signatures(
    candidates: IntVector,
    taken: IntVector,
    signatures: LongVector,
    items: IntMatrix,
    distances: ByteMatrix,
) -> None:
    for column in range(len(candidates)):
        candidate, best, near = candidates[column], items[column], distances[column]
        for other in range(len(taken)):
            distance = count_bits(signatures[taken[other]] ^ signatures[candidate])
            place = len(best) - 1
            if distance < near[place] and taken[other] != candidate:
                while place and near[place - 1] > distance:
                    best[place], near[place] = best[place - 1], near[place - 1]
                    place -= 1
                best[place], near[place] = taken[other], distance


class SameCategory:
    """SIM's hard search: the user's latest items with the candidate's first category."""

    def __init__(self, content: Ints, category_labels: int, events: int) -> None:
        self._content, self._category_labels, self._events = content, category_labels, events

    def __call__(self, states: States, candidates: Ints) -> Related:
        items = np.zeros((*candidates.shape, self._events), np.int32)
        _latest_alike(states, candidates, self._content, self._category_labels, items)
        return _a_list_each(items, as_bytes(np.ones(items.shape)))


@loop
def _latest_alike(
    states: States, candidates: IntMatrix, content: IntMatrix, category_labels: int, items: IntCube
) -> None:
    for user in range(len(candidates)):
        tokens = state_of(states, user).tokens
        for column in range(candidates.shape[1]):
            candidate, own = candidates[user, column], items[user, column]
            category, found = UNKNOWN, 0
            for place in range(content.shape[1] - 1, -1, -1):
                label = content[candidate, place]
                category = label if 0 < label <= category_labels else category
            for token in range(len(tokens) - 1, -1, -1):
                if found == len(own) or category == UNKNOWN:
                    break
                item = item_of(tokens, token)
                if holds(content[item], category) and item != candidate and not holds(own, item):
                    own[found], found = item, found + 1


def _a_list_each(items: Ints, similarities: Ints) -> Related:
    """From [users, candidates, events]."""
    users, candidates, events = items.shape
    lists = np.arange(users * candidates, dtype=np.int32).reshape(users, candidates)
    return Related(items.reshape(-1, events), similarities.reshape(-1, events), lists)
