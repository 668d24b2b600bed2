"""The general search unit: for each candidate, the most related events of a long history.

It walks the candidate's neighbour list, which the catalogue's HNSW index gave, and keeps the items
that the user has interacted with. So its cost does not grow with the history.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from engine import features as f
from engine.arrays import ByteMatrix, FloatCube, Floats, IntCube, IntMatrix, Ints, IntVector
from engine.history.item_set import ABSENT, find, latest_token, may_hold
from engine.history.states import States, Tokens, feature_of, is_rejected, item_of, state_of
from engine.loops import compiled, loop
from engine.rules.permits import holds

SIMILARITY_STEPS = 255
_HALF_HOUR, _DAY, _MONTH = 30, 24 * 60, 30 * 24 * 60
_AGE_OF = np.array([ago.bit_length() for ago in range(2 ** (f.EVENT_AGES - 2) + 1)], np.uint8)
_STRIDE = 32  # neighbours that are sifted at once
_REPEATS, _MATCHES, _BEST, _TOTAL, _RECENT = (
    f.LAYOUT.signals.index(f"gsu.{name}")
    for name in ("repeats", "matches", "best", "total", "recent")
)


class Related(NamedTuple):
    """Items that are like each candidate, the most similar first."""

    items: IntMatrix  # [lists, items]
    similarities: ByteMatrix
    list_of: IntMatrix  # [users, candidates]


Relate = Callable[[States, Ints], Related]
"""Takes the users' states and their candidates."""


class Matches(NamedTuple):
    items: IntCube  # [users, candidates, events]
    contexts: IntCube
    similarities: FloatCube

    @classmethod
    def none(cls, candidates: Ints, events: int) -> Matches:
        shape = (*candidates.shape, events)
        return cls(
            np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        )


def search(
    states: States,
    candidates: Ints,
    related: Related | None,
    events: int,
    types: int,
    signals: Floats,
) -> Matches:
    """Also writes its columns of `signals`. Without related items it finds the latest events.

    `types` is the number of the model's token types. A rejected item only matches itself.
    """
    matches = Matches.none(candidates, events)
    if related:
        _match(
            states, candidates, related, types, np.empty(_STRIDE + 1, np.int32), matches, signals
        )
    _fill_up(states, types, np.empty((2, events), np.int32), matches)
    return matches


@compiled
def _context(tokens: Tokens, token: int, relation: int, types: int) -> int:
    event_age = _AGE_OF[min(len(tokens) - 1 - token, len(_AGE_OF) - 1)]
    minutes = tokens[len(tokens) - 1]["minute"] - tokens[token]["minute"]
    time_age = int(minutes > _HALF_HOUR) + int(minutes > _DAY) + int(minutes > _MONTH)
    kind = relation * types + feature_of(tokens, token, f.TOKEN_TYPE)
    return 1 + (kind * f.EVENT_AGES + int(event_age)) * f.TIME_AGES + time_age


@loop
def _match(
    states: States,
    candidates: IntMatrix,
    related: Related,
    types: int,
    ranks: IntVector,
    matches: Matches,
    signals: FloatCube,
) -> None:
    events = matches.items.shape[2]
    for user in range(len(candidates)):
        state = state_of(states, user)
        tokens = state.tokens
        for column in range(candidates.shape[1]):
            candidate, own = candidates[user, column], related.list_of[user, column]
            items, contexts = matches.items[user, column], matches.contexts[user, column]
            similarities, signal = matches.similarities[user, column], signals[user, column]
            found, best, total, lately = 0, 0.0, 0.0, 0.0
            token = find(state, candidate)
            if token != ABSENT:
                items[0], similarities[0] = candidate, 1
                contexts[0] = _context(tokens, token, f.ITSELF, types)
                signal[_REPEATS], found = math.log1p(tokens[token]["repeats"]), 1
            for start in range(0, related.items.shape[1], _STRIDE):
                if found == events:
                    break
                sifted, stride = 0, related.items[own, start : start + _STRIDE]
                for rank in range(len(stride)):  # without a branch, which would be mispredicted
                    ranks[np.uint32(sifted)] = rank
                    sifted += may_hold(state, stride[rank])
                for hit in range(sifted):
                    item = stride[ranks[hit]]
                    token = latest_token(state, item) if found < events else ABSENT
                    if token == ABSENT or is_rejected(tokens, token):
                        continue
                    similarity = related.similarities[own, start + ranks[hit]] / SIMILARITY_STEPS
                    best, total = max(best, similarity), total + similarity
                    lately += similarity / (len(tokens) - token)
                    items[found], similarities[found] = item, similarity
                    contexts[found] = _context(tokens, token, f.NEIGHBOUR, types)
                    found += 1
            signal[_MATCHES], signal[_BEST] = found / events, 2 * best
            signal[_TOTAL], signal[_RECENT] = total / 2, 2 * lately


@loop
def _fill_up(states: States, types: int, scratch: IntMatrix, matches: Matches) -> None:
    """A short or sparse history has few matches, so the latest distinct items follow them."""
    events, recent_items, recent_contexts = scratch.shape[1], scratch[0], scratch[1]
    for user in range(len(states.slots)):
        tokens, recents = state_of(states, user).tokens, 0
        for token in range(len(tokens) - 1, max(-1, len(tokens) - 1 - 4 * events), -1):
            if is_rejected(tokens, token):
                continue
            if recents < events and not holds(recent_items[:recents], item_of(tokens, token)):
                recent_items[recents] = item_of(tokens, token)
                recent_contexts[recents] = _context(tokens, token, f.RECENT, types)
                recents += 1
        for column in range(matches.items.shape[1]):
            items, contexts = matches.items[user, column], matches.contexts[user, column]
            matched = 0
            for place in range(events):
                matched += contexts[place] != 0
            found = matched
            for recent in range(recents):
                if found == events:
                    break
                if not holds(items[:matched], recent_items[recent]):
                    items[found], contexts[found] = recent_items[recent], recent_contexts[recent]
                    found += 1
