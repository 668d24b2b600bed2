"""How a candidate's categories, creator and length compare with those of a user's latest items."""

import math

import numpy as np

from engine import features as f
from engine.arrays import Floats, Ints, compiled
from engine.serving.user_state import UserState

_RECENT_TOKENS = 64
_PRIOR = 0.3  # matches that a label is granted before any evidence


class ContentMatch:
    def __init__(self, content: Ints, label_shares: Floats) -> None:
        """`content` is [items, labels]; a label's share is that of the take-ups that have it."""
        self._content, self._shares = content, label_shares
        self._scratch: Floats = np.zeros((len(label_shares), 3), np.float32)

    def describe(self, state: UserState, candidates: Ints, signals: Floats) -> None:
        catalogue = (self._content, self._shares, self._scratch)
        _describe(state.tokens, state.length, *catalogue, candidates, signals)


@compiled
def _describe(
    tokens: Ints,
    length: int,
    content: Ints,
    shares: Floats,
    seen: Floats,
    candidates: Ints,
    signals: Floats,
) -> None:
    """For each label, `seen` counts the tokens with it, the same with decay, and the latest."""
    first, count = max(0, length - _RECENT_TOKENS), 0
    weight = 1.0
    for token in range(length - 1, first - 1, -1):
        if tokens[token, f.TOKEN_TYPE] != f.DISLIKE:
            for label in content[tokens[token, f.TOKEN_ITEM]]:
                seen[label, 0] += 1
                seen[label, 1] += weight
                seen[label, 2] += count == 0
            count, weight = count + 1, weight * 0.7

    for column in range(len(candidates)):
        lift, best, lately, latest, labels = 1.0, 1.0, 0.0, 1.0, 0
        for label in content[candidates[column]]:
            if label == f.UNKNOWN:
                break
            own = (seen[label, 0] + _PRIOR) / (count * shares[label] + _PRIOR)
            lift, best, labels = lift * own, max(best, own), labels + 1
            lately += seen[label, 1] / (shares[label] + 0.01)
            latest /= shares[label] + 0.01 if seen[label, 2] else 1.0
        signals[column, 0] = math.log(lift) / math.sqrt(max(labels, 1))
        signals[column, 1] = math.log(best)
        signals[column, 2] = math.log1p(lately) / 3
        signals[column, 3] = math.log(latest) / 5

    for token in range(first, length):
        for label in content[tokens[token, f.TOKEN_ITEM]]:
            seen[label] = 0
