"""Which item follows which, counted. Embeddings blur the rare, exact steps that this keeps."""

import math

import numpy as np

from engine.arrays import Floats, Ints, compiled
from engine.features import TOKEN_ITEM, TRANSITION_SIGNALS, UNKNOWN
from engine.serving.user_state import UserState

NEXT, NEAR = range(2)
_RECENT_ITEMS = 8
_DECAY = 0.7
_SCALE = 100.0  # a share of 1% begins to count


class Transitions:
    def __init__(self, successors: Ints, shares: Floats) -> None:
        """For each item, the items that users took around it, and for each of those how often
        it came next and how often near: [items, successors] and [items, successors, 2]."""
        most = _RECENT_ITEMS * successors.shape[1] + 1
        self._successors, self._shares = successors, shares
        # Scratch: the items that follow one user's recent ones, and where each is among them.
        self._items: Ints = np.zeros(most, np.int32)
        self._sums: Floats = np.zeros((most, TRANSITION_SIGNALS), np.float32)
        self._strengths: Floats = np.zeros(most, np.float32)
        self._place_of: Ints = np.zeros(len(successors), np.int32)

    def gather(self, state: UserState) -> tuple[Ints, Floats]:
        """The items that follow the user's recent ones, and how strongly."""
        scratch = (self._items, self._sums, self._strengths, self._place_of)
        count = _gather(state.tokens, state.length, self._successors, self._shares, *scratch)
        return self._items[1:count], self._strengths[1:count]

    def describe(self, candidates: Ints, signals: Floats) -> None:
        """Fills in the ranker's signals for the user who was gathered last."""
        _describe(candidates, self._sums, self._place_of, signals)


@compiled
def _gather(
    tokens: Ints,
    length: int,
    successors: Ints,
    shares: Floats,
    items: Ints,
    sums: Floats,
    strengths: Floats,
    place_of: Ints,
) -> int:
    for item in items:
        place_of[item] = 0
    count, ago, weight = 1, 0, 1.0
    for token in range(length - 1, max(-1, length - 1 - 4 * _RECENT_ITEMS), -1):
        recent = tokens[token, TOKEN_ITEM]
        if token < length - 1 and recent == tokens[token + 1, TOKEN_ITEM]:
            continue
        # The latest item has two signals of its own, the one before it two, the others share two.
        column = 2 * min(ago, 2)
        for rank in range(successors.shape[1]):
            item = successors[recent, rank]
            if item == UNKNOWN:
                break
            place = place_of[item]
            if not place:
                place, count = count, count + 1
                place_of[item], items[place], strengths[place] = place, item, 0
                sums[place] = 0
            sums[place, column] += weight * shares[recent, rank, NEXT]
            sums[place, column + 1] += weight * shares[recent, rank, NEAR]
            sums[place, -1] += 1 / _SCALE
            strengths[place] += weight * shares[recent, rank, NEAR]
        ago, weight = ago + 1, weight * _DECAY
        if ago == _RECENT_ITEMS:
            break
    return count


@compiled
def _describe(candidates: Ints, sums: Floats, place_of: Ints, signals: Floats) -> None:
    for column in range(len(candidates)):
        place = place_of[candidates[column]]
        for signal in range(TRANSITION_SIGNALS):
            share = sums[place, signal]
            signals[column, signal] = math.log1p(_SCALE * share) if share else 0.0
