"""The general search unit: for each candidate, the most related events of a long history.

It walks the candidate's neighbour list, which the catalogue's HNSW index gave, and keeps the items
that the user has taken. So its cost does not grow with the history.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from engine import features as f
from engine.arrays import Floats, Ints
from engine.history.item_set import ABSENT, LATEST_TOKEN, TIMES, find, may_hold
from engine.history.states import parts
from engine.loops import compiled
from engine.search.retrieval import holds

SIMILARITY_STEPS = 255
_TYPES, _EVENT_AGES, _TIME_AGES = f.CONTEXT_SHAPE[1:]
_HALF_HOUR, _DAY, _MONTH = 30, 24 * 60, 30 * 24 * 60
_AGE_OF = np.array([ago.bit_length() for ago in range(2 ** (_EVENT_AGES - 2) + 1)], np.uint8)
_STRIDE = 32  # neighbours that are sifted at once


class Related(NamedTuple):
    """Items that are like each candidate, the most similar first."""

    items: Ints  # [lists, items]
    similarities: Ints
    list_of: Ints  # [users, candidates]


Relate = Callable[[Ints, Ints], Related]
"""Takes the users' states and their candidates."""


class Matches(NamedTuple):
    items: Ints  # [users, candidates, events]
    contexts: Ints
    similarities: Floats
    signals: Floats  # [users, candidates, MATCH_SIGNALS]

    @classmethod
    def none(cls, candidates: Ints, events: int) -> "Matches":
        shape = (*candidates.shape, events)
        return cls(
            np.zeros(shape, np.int32),
            np.zeros(shape, np.int32),
            np.zeros(shape, np.float32),
            np.zeros((*candidates.shape, f.MATCH_SIGNALS), np.float32),
        )


def search(states: Ints, candidates: Ints, related: Related | None, events: int) -> Matches:
    """Without related items it finds only the latest events."""
    matches = Matches.none(candidates, events)
    if related:
        lists, likeness, list_of = related
        _match(states, candidates, lists, likeness, list_of, *matches)
    _fill_up(states, matches.items, matches.contexts)
    return matches


@compiled
def _context(tokens: Ints, token: int, relation: int) -> int:
    event_age = _AGE_OF[min(len(tokens) - 1 - token, len(_AGE_OF) - 1)]
    minutes = tokens[-1, f.TOKEN_MINUTE] - tokens[token, f.TOKEN_MINUTE]
    time_age = int(minutes > _HALF_HOUR) + int(minutes > _DAY) + int(minutes > _MONTH)
    kind = relation * _TYPES + int(tokens[token, f.TOKEN_TYPE])
    return 1 + (kind * _EVENT_AGES + int(event_age)) * _TIME_AGES + time_age


@compiled
def _match(
    states: Ints,
    candidates: Ints,
    neighbours: Ints,
    neighbour_similarities: Ints,
    list_of: Ints,
    items: Ints,
    contexts: Ints,
    similarities: Floats,
    summary: Floats,
) -> None:
    events, ranks = items.shape[2], np.empty(_STRIDE + 1, np.int32)
    for user in range(len(states)):
        tokens, table, bits, _ = parts(states[user])
        for column in range(candidates.shape[1]):
            candidate, own = candidates[user, column], list_of[user, column]
            found, best, total, lately = 0, 0.0, 0.0, 0.0
            place = find(table, candidate) if may_hold(bits, candidate) else ABSENT
            if place != ABSENT:
                items[user, column, 0], similarities[user, column, 0] = candidate, 1
                contexts[user, column, 0] = _context(tokens, table[place, LATEST_TOKEN], f.ITSELF)
                summary[user, column, 0], found = math.log1p(table[place, TIMES]), 1
            for start in range(0, neighbours.shape[1], _STRIDE):
                if found == events:
                    break
                sifted, stride = 0, neighbours[own, start : start + _STRIDE]
                for rank in range(len(stride)):  # without a branch, which would be mispredicted
                    ranks[np.uint32(sifted)] = rank
                    sifted += may_hold(bits, stride[rank])
                for hit in range(sifted):
                    item = stride[ranks[hit]]
                    place = find(table, item) if found < events else ABSENT
                    if place == ABSENT:
                        continue
                    token = table[place, LATEST_TOKEN]
                    similarity = neighbour_similarities[own, start + ranks[hit]] / SIMILARITY_STEPS
                    best, total = max(best, similarity), total + similarity
                    lately += similarity / (len(tokens) - token)
                    items[user, column, found], similarities[user, column, found] = item, similarity
                    contexts[user, column, found] = _context(tokens, token, f.NEIGHBOUR)
                    found += 1
            for signal, value in enumerate((found / events, 2 * best, total / 2, 2 * lately)):
                summary[user, column, 1 + signal] = value


@compiled
def _fill_up(states: Ints, items: Ints, contexts: Ints) -> None:
    """A short or sparse history has few matches, so the latest distinct items follow them."""
    events = items.shape[2]
    recent_items, recent_contexts = np.empty(events, np.int32), np.empty(events, np.int32)
    for user in range(len(states)):
        tokens, recents = parts(states[user]).tokens, 0
        for token in range(len(tokens) - 1, max(-1, len(tokens) - 1 - 4 * events), -1):
            if recents < events and not holds(recent_items[:recents], tokens[token, f.TOKEN_ITEM]):
                recent_items[recents] = tokens[token, f.TOKEN_ITEM]
                recent_contexts[recents] = _context(tokens, token, f.RECENT)
                recents += 1
        for column in range(items.shape[1]):
            matched = 0
            for place in range(events):
                matched += contexts[user, column, place] != 0
            found = matched
            for recent in range(recents):
                if found == events:
                    break
                is_match = False
                for place in range(matched):
                    is_match |= items[user, column, place] == recent_items[recent]
                if not is_match:
                    items[user, column, found] = recent_items[recent]
                    contexts[user, column, found] = recent_contexts[recent]
                    found += 1
