"""Which item follows which, counted. Embeddings blur the rare, exact steps that this keeps."""

import numpy as np

from engine.arrays import Flags, Floats, Ints
from engine.features import TOKEN_ITEM, TRANSITION_SIGNALS, UNKNOWN
from engine.history.states import parts
from engine.loops import compiled
from engine.search.retrieval import Permits, choose, mix_in

NEXT, NEAR = range(2)
_RECENT_ITEMS = 8
_DECAY = 0.7
_SCALE = 100.0  # a share of 1% begins to count


class Transitions:
    def __init__(self, successors: Ints, shares: Floats) -> None:
        """For each item, the items that users took around it, and for each of those how often
        it came next and how often near: [items, successors] and [items, successors, 2]."""
        self._successors, self._shares = successors, shares
        self._place_of: Ints = np.zeros(len(successors), np.int16)  # scratch, left as it was found

    def describe(self, states: Ints, permits: Permits, added: int, candidates: Ints) -> Floats:
        """The ranker's signals, after the strongest few followers have become candidates."""
        tables = (self._successors, self._shares, self._place_of)
        return np.log1p(_describe(states, *permits, *tables, added, candidates))

    def best(self, states: Ints, permits: Permits, count: int) -> Ints:
        """[users, count], the strongest first."""
        chosen = np.zeros((len(states), count), np.int32)
        self.describe(states, permits, count, chosen)
        return chosen[:, ::-1]


@compiled
def _describe(
    states: Ints,
    rule_of: Ints,
    allowed: Flags,
    exclude_seen: bool,
    successors: Ints,
    shares: Floats,
    place_of: Ints,
    added: int,
    candidates: Ints,
) -> Floats:
    signals = np.zeros((len(states), candidates.shape[1], TRANSITION_SIGNALS), np.float32)
    # The items that follow one user's recent ones. Place 0 stands for all others.
    most = _RECENT_ITEMS * successors.shape[1] + 1
    items, strengths = np.zeros(most, np.int32), np.zeros(most, np.float32)
    sums, best = np.zeros((most, 8), np.float32), np.zeros(added, np.int32)
    for user in range(len(states)):
        tokens, own = parts(states[user]).tokens, candidates[user]
        count = _gather(tokens, successors, shares, items, sums, strengths, place_of)
        if added:
            followers = (items[1:count], strengths[1:count])
            found = choose(states[user], rule_of, allowed[user], exclude_seen, *followers, best)
            mix_in(best[:found], own)
        for column in range(len(own)):
            place = place_of[own[column]] if own[column] < len(place_of) else 0
            for signal in range(TRANSITION_SIGNALS):
                signals[user, column, signal] = _SCALE * sums[place, signal]
        for place in range(count):
            place_of[items[place]] = strengths[place] = 0
            for signal in range(8):
                sums[place, signal] = 0
    return signals


@compiled
def _gather(
    tokens: Ints,
    successors: Ints,
    shares: Floats,
    items: Ints,
    sums: Floats,
    strengths: Floats,
    place_of: Ints,
) -> int:
    length, count, ago, weight = len(tokens), 1, 0, np.float32(1)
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
            is_first = place_of[item] == 0  # as often as not, so a branch would be mispredicted
            place = np.uint16(place_of[item] + is_first * count)
            count += is_first
            place_of[item], items[place] = place, item
            sums[place, column] += weight * shares[recent, rank, NEXT]
            sums[place, column + 1] += weight * shares[recent, rank, NEAR]
            sums[place, TRANSITION_SIGNALS - 1] += np.float32(1 / _SCALE)
            strengths[place] += weight * shares[recent, rank, NEAR]
        ago, weight = ago + 1, weight * np.float32(_DECAY)
        if ago == _RECENT_ITEMS:
            break
    return count
