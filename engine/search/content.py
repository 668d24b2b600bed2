"""How a candidate's categories, creator and length compare with those of a user's latest items."""

import numpy as np

from engine import features as f
from engine.arrays import FloatCube, FloatMatrix, Floats, FloatVector, IntMatrix, Ints
from engine.history.states import (
    States,
    Tokens,
    feature_of,
    is_rejected,
    item_of,
    latest_accepted,
    state_of,
)
from engine.loops import compiled, loop
from engine.rules.permits import Permits, may_recommend

COLUMNS = f.LAYOUT.signals_of("content")
_LIFT, _BEST, _RECENT, _LATEST = (
    f.LAYOUT.signals[COLUMNS].index(f"content.{name}")
    for name in ("lift", "best", "recent", "latest")
)
_RECENT_TOKENS = 64
_PRIOR = 0.3  # matches that a label is granted before any evidence
_DECAY = 0.7  # from one token to the one before it
_RARITY_FLOOR = 0.01  # added to a label's share, so that a rare label does not dominate
_RECENT_SCALE, _LATEST_SCALE = 1 / 3, 1 / 5  # bring these signals near the range of the others
# For each label: the tokens that have it, the same with decay, and whether the latest does.
_TOKENS, _DECAYED, _IS_LATEST = range(3)


class ContentMatch:
    def __init__(self, content: Ints, label_shares: Floats) -> None:
        """`content` is [items, labels]; a label's share is that of the interactions with it."""
        self._content, self._shares = content, label_shares
        self._seen: Floats = np.zeros((len(label_shares), 3), np.float32)  # left as it was found

    def describe(self, states: States, candidates: Ints) -> Floats:
        """Returns [users, candidates, content signals]."""
        ratios = np.empty((*candidates.shape, COLUMNS.stop - COLUMNS.start), np.float32)
        scales = np.empty_like(ratios)
        _compare(states, self._content, self._shares, self._seen, candidates, ratios, scales)
        signals: Floats = np.log(ratios) * scales
        return signals


@compiled
def rarest_label(tokens: Tokens, content: IntMatrix, shares: FloatVector) -> int:
    """Returns the latest accepted item's most telling label, or `UNKNOWN` if it has none."""
    rarest, token = f.UNKNOWN, latest_accepted(tokens, len(tokens) - 1)
    for place in range(content.shape[1] if token >= 0 else 0):
        label = content[item_of(tokens, token), place]
        if label != f.UNKNOWN and (rarest == f.UNKNOWN or shares[label] < shares[rarest]):
            rarest = label
    return rarest


@loop
def propose(
    states: States,
    permits: Permits,
    content: IntMatrix,
    shares: FloatVector,
    label_items: IntMatrix,
    chosen: IntMatrix,
) -> None:
    """Writes the most taken items that share the current one's rarest label."""
    for user in range(len(chosen)):
        state, found = state_of(states, user), 0
        items = label_items[rarest_label(state.tokens, content, shares)]
        for rank in range(len(items)):
            if found < chosen.shape[1] and may_recommend(permits, user, state, items[rank]):
                chosen[user, found], found = items[rank], found + 1


@compiled
def _count_labels(tokens: Tokens, content: IntMatrix, seen: FloatMatrix) -> int:
    """Returns how many tokens count, which are all but the dislikes and the rejected ones."""
    count, weight = 0, np.float32(1)
    for token in range(len(tokens) - 1, -1, -1):
        if not is_rejected(tokens, token) and feature_of(tokens, token, f.TOKEN_TYPE) != f.DISLIKE:
            labels = content[item_of(tokens, token)]
            for place in range(len(labels)):  # padding is counted too, which saves a branch
                own = seen[np.uint32(labels[place])]
                own[_TOKENS] += 1
                own[_DECAYED] += weight
                own[_IS_LATEST] += count == 0
            count, weight = count + 1, weight * np.float32(_DECAY)
    return count


@loop
def _compare(
    states: States,
    content: IntMatrix,
    shares: FloatVector,
    seen: FloatMatrix,
    candidates: IntMatrix,
    ratios: FloatCube,
    scales: FloatCube,
) -> None:
    for user in range(len(candidates)):
        tokens = state_of(states, user).tokens[-_RECENT_TOKENS:]
        count = _count_labels(tokens, content, seen)
        for column in range(candidates.shape[1]):
            lift, best, recent, latest, labels = 1.0, 1.0, 1.0, 1.0, 0
            for place in range(content.shape[1]):
                label = content[candidates[user, column], place]
                if label == f.UNKNOWN:
                    break
                own = (seen[label, _TOKENS] + _PRIOR) / (count * shares[label] + _PRIOR)
                rarity = 1 / (shares[label] + _RARITY_FLOOR)
                lift, best, labels = lift * own, max(best, own), labels + 1
                recent += seen[label, _DECAYED] * rarity
                latest *= rarity if seen[label, _IS_LATEST] else 1.0
            ratio, scale = ratios[user, column], scales[user, column]
            ratio[_LIFT], scale[_LIFT] = lift, 1 / np.sqrt(max(labels, 1))
            ratio[_BEST], scale[_BEST] = best, 1
            ratio[_RECENT], scale[_RECENT] = recent, _RECENT_SCALE
            ratio[_LATEST], scale[_LATEST] = latest, _LATEST_SCALE
        if len(seen) <= len(tokens) * content.shape[1]:
            seen[:] = 0
        else:
            for token in range(len(tokens)):
                for place in range(content.shape[1]):
                    seen[content[item_of(tokens, token), place]] = 0
