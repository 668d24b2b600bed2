"""The general search unit: for each candidate, the most related events of a long history.

It walks the candidate's neighbour list, which the catalogue's HNSW index gave, and keeps the items
that the user has taken. So its cost does not grow with the history.
"""

import math
from typing import NamedTuple

import numpy as np

from engine import features as f
from engine.arrays import Floats, Ints, compiled
from engine.serving.item_set import ABSENT, ITEM, LATEST_TOKEN, TIMES, find, may_hold
from engine.serving.user_state import UserState

_SIMILARITY_STEPS = 255
_NO_BITS = np.zeros(1, np.uint8)
_TYPES, _EVENT_AGES, _TIME_AGES = f.CONTEXT_SHAPE[1:]
_HALF_HOUR, _DAY, _MONTH = 30, 24 * 60, 30 * 24 * 60


def directions(item_vectors: Floats) -> Floats:
    """Items are alike by the cosine of their vectors, measured from the catalogue's mean."""
    centred = item_vectors - item_vectors[1:].mean(0)
    unit: Floats = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    return unit


def as_bytes(cosines: Floats) -> Ints:
    return np.asarray(np.round(cosines.clip(0, 1) * _SIMILARITY_STEPS), np.uint8)


class Related(NamedTuple):
    """Items that are like each candidate, the most similar first."""

    items: Ints  # [lists, items]
    similarities: Ints
    list_of: Ints  # for each candidate


class NeighbourLists:
    def __init__(self, neighbours: Ints, similarities: Ints) -> None:
        self._lists = (neighbours, similarities)

    def __call__(self, state: UserState, candidates: Ints) -> Related:
        return Related(*self._lists, candidates)


class ExactScan:
    """Compares each candidate with all the user's items, so its cost grows with the history."""

    def __init__(self, item_vectors: Floats, events: int) -> None:
        self._directions, self._events = directions(item_vectors), events

    def __call__(self, state: UserState, candidates: Ints) -> Related:
        taken = np.setdiff1d(state.table[:, ITEM], [f.UNKNOWN]).astype(np.int32)
        cosines = self._directions[candidates] @ self._directions[taken].T
        cosines[candidates[:, None] == taken] = -2
        best = np.argsort(-cosines, axis=1, kind="stable")[:, : self._events]
        items = np.where(taken[best] == candidates[:, None], f.UNKNOWN, taken[best])
        similarities = as_bytes(np.take_along_axis(cosines, best, 1))
        return Related(items, similarities, np.arange(len(candidates), dtype=np.int32))


class GeneralSearchUnit:
    def __init__(self, related: NeighbourLists | ExactScan, searches: bool = True) -> None:
        """One that does not search finds only the latest events."""
        self._related, self._searches = related, searches

    def search(
        self,
        state: UserState,
        row: int,
        candidates: Ints,
        items: Ints,
        contexts: Ints,
        similarities: Floats,
        signals: Floats,
    ) -> None:
        """Fills in one row of the arrays that follow `candidates`."""
        user = (state.tokens, state.length, state.table, state.bits if self._searches else _NO_BITS)
        related = self._related(state, candidates[row])
        _search(*user, *related, candidates, row, items, contexts, similarities, signals)


@compiled
def _context(tokens: Ints, length: int, token: int, relation: int) -> int:
    events_ago, event_age = length - 1 - token, 0
    while events_ago and event_age < _EVENT_AGES - 1:
        events_ago, event_age = events_ago >> 1, event_age + 1
    minutes = tokens[length - 1, f.TOKEN_MINUTE] - tokens[token, f.TOKEN_MINUTE]
    time_age = int(minutes > _HALF_HOUR) + int(minutes > _DAY) + int(minutes > _MONTH)
    kind = relation * _TYPES + int(tokens[token, f.TOKEN_TYPE])
    return 1 + (kind * _EVENT_AGES + event_age) * _TIME_AGES + time_age


@compiled
def _holds(items: Ints, count: int, item: int) -> bool:
    held = False
    for place in range(count):
        held |= items[place] == item
    return held


@compiled
def _recent(tokens: Ints, length: int, events: int) -> tuple[Ints, Ints]:
    """The latest distinct items and their contexts."""
    items, contexts = np.empty(events, np.int32), np.empty(events, np.int32)
    found = 0
    for token in range(length - 1, max(-1, length - 1 - 4 * events), -1):
        if found < events and not _holds(items, found, tokens[token, f.TOKEN_ITEM]):
            items[found] = tokens[token, f.TOKEN_ITEM]
            contexts[found] = _context(tokens, length, token, f.RECENT)
            found += 1
    return items[:found], contexts[:found]


@compiled
def _search(
    tokens: Ints,
    length: int,
    table: Ints,
    bits: Ints,
    neighbours: Ints,
    neighbour_similarities: Ints,
    list_of: Ints,
    candidates: Ints,
    row: int,
    items: Ints,
    contexts: Ints,
    similarities: Floats,
    summary: Floats,
) -> None:
    events = items.shape[2]
    recent_items, recent_contexts = _recent(tokens, length, events)
    for column in range(candidates.shape[1]):
        candidate, own_list = candidates[row, column], list_of[column]
        found, times, best, total, lately = 0, 0, 0.0, 0.0, 0.0
        # The candidate itself stands before its first neighbour.
        for rank in range(-1, neighbours.shape[1]):
            item = neighbours[own_list, rank] if rank >= 0 else candidate
            if not may_hold(bits, item):
                continue
            place = find(table, item)
            if place == ABSENT:
                continue
            token = table[place, LATEST_TOKEN]
            if rank < 0:
                relation, similarity, times = f.ITSELF, 1.0, table[place, TIMES]
            else:
                relation = f.NEIGHBOUR
                similarity = neighbour_similarities[own_list, rank] / _SIMILARITY_STEPS
                best, total = max(best, similarity), total + similarity
                lately += similarity / (length - token)
            items[row, column, found] = item
            contexts[row, column, found] = _context(tokens, length, token, relation)
            similarities[row, column, found] = similarity
            found += 1
            if found == events:
                break
        signals = (math.log1p(times), found / events, 2 * best, total / 2, 2 * lately)
        for signal in range(f.MATCH_SIGNALS):
            summary[row, column, signal] = signals[signal]

        # A short or sparse history has few matches, so the latest events fill up.
        matched, own_items = found, items[row, column]
        for recent in range(len(recent_items)):
            if found < events and not _holds(own_items, matched, recent_items[recent]):
                items[row, column, found] = recent_items[recent]
                contexts[row, column, found] = recent_contexts[recent]
                found += 1
