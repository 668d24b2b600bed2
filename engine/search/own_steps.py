"""What this user took around their current item on earlier visits: their albums and routines."""

import math

from engine.arrays import FloatCube, IntMatrix
from engine.features import LAYOUT
from engine.history.states import (
    States,
    Tokens,
    earlier_token,
    item_of,
    next_move,
    previous_move,
    state_of,
)
from engine.loops import compiled, loop
from engine.rules.permits import Permits
from engine.search.tally import NO_PLACE, Tally, choose_strongest, clear, place_for

_VISITS, _PREVIOUS_VISITS = 48, 8  # the latest that count, of the current and the previous item
_DECAY = 0.9  # from one visit to the one before it
_STEPS_AHEAD = 5
_NEXT, _DECAYED, _LAST_TIME, _MINUTES, _SAME_TWO, _SOON_AFTER, _BEFORE, _AFTER_PREVIOUS = range(8)
(
    _NEXT_SIGNAL,
    _SHARE_SIGNAL,
    _LAST_TIME_SIGNAL,
    _MINUTES_SIGNAL,
    _SAME_TWO_SIGNAL,
    _SOON_AFTER_SIGNAL,
    _BEFORE_SIGNAL,
    _AFTER_PREVIOUS_SIGNAL,
    _VISITS_SIGNAL,
) = LAYOUT.signal_columns(
    "own steps",
    *("next", "share", "last time", "minutes ago", "same two", "soon after", "before"),
    *("after previous", "visits"),
)


@loop
def propose(states: States, permits: Permits, tally: Tally, chosen: IntMatrix) -> None:
    for user in range(len(chosen)):
        state = state_of(states, user)
        _gather(state.tokens, tally)
        for place in range(1, tally.items[0] + 1):
            sums = tally.sums[place]
            nearby = sums[_SOON_AFTER] + sums[_BEFORE] / 2 + sums[_AFTER_PREVIOUS] / 2
            tally.strengths[place] = 2 * (sums[_DECAYED] + sums[_SAME_TWO]) + nearby
        choose_strongest(tally, permits, user, state, chosen[user])


@loop
def describe(states: States, tally: Tally, candidates: IntMatrix, signals: FloatCube) -> None:
    for user in range(len(candidates)):
        visits = _gather(state_of(states, user).tokens, tally)
        signals[user, :, _VISITS_SIGNAL] = math.log1p(visits) / 2
        total = (1 - _DECAY**visits) / (1 - _DECAY)
        for column in range(candidates.shape[1]):
            place, signal = tally.place_of[candidates[user, column]], signals[user, column]
            if place == NO_PLACE:
                continue
            sums = tally.sums[place]
            signal[_NEXT_SIGNAL] = 2 * math.log1p(sums[_NEXT])
            signal[_SHARE_SIGNAL] = 4 * sums[_DECAYED] / (total + 0.5)
            signal[_LAST_TIME_SIGNAL] = 2 * sums[_LAST_TIME]
            signal[_MINUTES_SIGNAL] = math.log1p(sums[_MINUTES]) / 4
            signal[_SAME_TWO_SIGNAL] = 2 * math.log1p(sums[_SAME_TWO])
            signal[_SOON_AFTER_SIGNAL] = math.log1p(4 * sums[_SOON_AFTER])
            signal[_BEFORE_SIGNAL] = 2 * math.log1p(sums[_BEFORE])
            signal[_AFTER_PREVIOUS_SIGNAL] = math.log1p(4 * sums[_AFTER_PREVIOUS])
        clear(tally)


@compiled
def _earlier_visit(tokens: Tokens, token: int) -> int:
    """Returns the last token of the user's visit to this token's item before this visit, or -1."""
    before = previous_move(tokens, token)
    return earlier_token(tokens, before + 1) if before >= 0 else -1


@compiled
def _gather(tokens: Tokens, tally: Tally) -> int:
    """Returns how many earlier visits to the current item it has counted."""
    previous = previous_move(tokens, len(tokens) - 1)
    if previous < 0:
        return 0
    visit, visits, weight = _earlier_visit(tokens, len(tokens) - 1), 0, 1.0
    while visit >= 0 and visits < _VISITS:
        before, after = previous_move(tokens, visit), next_move(tokens, visit)
        if before >= 0:
            tally.sums[place_for(tally, item_of(tokens, before)), _BEFORE] += weight
        if after >= 0:
            sums = tally.sums[place_for(tally, item_of(tokens, after))]
            if not sums[_NEXT]:
                sums[_LAST_TIME] = 1 / (1 + visits)
                sums[_MINUTES] = tokens[len(tokens) - 1]["minute"] - tokens[after]["minute"]
            sums[_NEXT] += 1
            sums[_DECAYED] += weight
            if before >= 0 and item_of(tokens, before) == item_of(tokens, previous):
                sums[_SAME_TWO] += weight
            _add_following(tokens, after, tally, _SOON_AFTER, weight)
        visit, visits, weight = _earlier_visit(tokens, visit), visits + 1, weight * _DECAY

    visit, weight = _earlier_visit(tokens, previous), 1.0
    for _ in range(_PREVIOUS_VISITS):
        if visit < 0:
            break
        _add_following(tokens, visit, tally, _AFTER_PREVIOUS, weight)
        visit, weight = _earlier_visit(tokens, visit), weight * _DECAY
    return visits


@compiled
def _add_following(tokens: Tokens, token: int, tally: Tally, column: int, weight: float) -> None:
    """Counts the next few items after a token, the nearer ones more."""
    for distance in range(2, 1 + _STEPS_AHEAD):
        token = next_move(tokens, token)
        if token < 0:
            break
        tally.sums[place_for(tally, item_of(tokens, token)), column] += weight / distance
