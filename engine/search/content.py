"""How a candidate's categories, creator and length compare with those of a user's latest items."""

import numpy as np

from engine import features as f
from engine.arrays import Floats, Ints
from engine.history.states import parts
from engine.loops import compiled

_RECENT_TOKENS = 64
_PRIOR = 0.3  # matches that a label is granted before any evidence


class ContentMatch:
    def __init__(self, content: Ints, label_shares: Floats) -> None:
        """`content` is [items, labels]; a label's share is that of the take-ups that have it."""
        self._content, self._shares = content, label_shares
        self._scratch: Floats = np.zeros((len(label_shares), 3), np.float32)

    def describe(self, states: Ints, candidates: Ints) -> Floats:
        """[users, candidates, CONTENT_SIGNALS]"""
        ratios, scales = _compare(states, self._content, self._shares, self._scratch, candidates)
        signals: Floats = np.log(ratios) * scales
        return signals


@compiled
def _compare(
    states: Ints, content: Ints, shares: Floats, seen: Floats, candidates: Ints
) -> tuple[Floats, Floats]:
    """For each label, `seen` counts the tokens with it, the same with decay, and the latest."""
    ratios = np.empty((len(states), candidates.shape[1], f.CONTENT_SIGNALS), np.float32)
    scales = np.empty_like(ratios)
    for user in range(len(states)):
        tokens = parts(states[user]).tokens[-_RECENT_TOKENS:]
        count, weight = 0, 1.0
        for token in range(len(tokens) - 1, -1, -1):
            if tokens[token, f.TOKEN_TYPE] != f.DISLIKE:
                for place in range(content.shape[1]):
                    label = content[tokens[token, f.TOKEN_ITEM], place]
                    if label == f.UNKNOWN:
                        break
                    seen[label, 0] += 1
                    seen[label, 1] += weight
                    seen[label, 2] += count == 0
                count, weight = count + 1, weight * 0.7
        for column in range(candidates.shape[1]):
            lift, best, lately, latest, labels = 1.0, 1.0, 1.0, 1.0, 0
            for place in range(content.shape[1]):
                label = content[candidates[user, column], place]
                if label == f.UNKNOWN:
                    break
                own = (seen[label, 0] + _PRIOR) / (count * shares[label] + _PRIOR)
                rarity = 1 / (shares[label] + 0.01)
                lift, best, labels = lift * own, max(best, own), labels + 1
                lately += seen[label, 1] * rarity
                latest *= rarity if seen[label, 2] else 1.0
            for signal, ratio in enumerate((lift, best, lately, latest)):
                ratios[user, column, signal] = ratio
            for signal, scale in enumerate((1 / np.sqrt(max(labels, 1)), 1.0, 1 / 3, 1 / 5)):
                scales[user, column, signal] = scale
        for token in range(len(tokens)):
            for place in range(content.shape[1]):
                label = content[tokens[token, f.TOKEN_ITEM], place]
                seen[label, 0] = seen[label, 1] = seen[label, 2] = 0
    return ratios, scales
