"""The items that this user has taken before, to which they may return."""

import math

import numpy as np

from engine import features as f
from engine.arrays import FloatCube, FloatVector, IntMatrix
from engine.history.item_set import ABSENT, find
from engine.history.states import (
    BOUGHT,
    IN_CART,
    States,
    Tokens,
    earlier_token,
    feature_of,
    is_rejected,
    item_of,
    previous_move,
    state_of,
)
from engine.loops import compiled, loop
from engine.rules.permits import Permits, holds, is_allowed, may_recommend, may_return
from engine.search.content import rarest_label
from engine.search.tally import Tally, choose_strongest, place_for

_SCANNED = 512  # the latest tokens, among which candidates are sought
_HABIT_MOVES = 16
_LATEST_TOKENS = 8  # of a candidate
_LATELY = 32  # tokens, after which a visit counts half
_TAKEN, _IS_CURRENT, _EVENTS_AGO, _MINUTES_AGO, _LATELY_SIGNAL, _LIKED = f.LAYOUT.signal_columns(
    "own items", "taken", "is current", "events ago", "minutes ago", "lately", "liked"
)
_GAP_BEFORE, _GAP_AFTER, _SPAN, _REPEAT_RATE, _GAP = f.LAYOUT.signal_columns(
    "own items", "gap before", "gap after", "span", "repeat rate", "gap"
)
_IN_CART, _BOUGHT = f.LAYOUT.signal_columns("own items", "in cart", "bought")


@loop
def propose_current(states: States, permits: Permits, chosen: IntMatrix) -> None:
    """No other source offers the item that the user is on."""
    for user in range(len(chosen)):
        tokens = state_of(states, user).tokens
        if not len(tokens) or is_rejected(tokens, len(tokens) - 1):
            continue
        item, marks = item_of(tokens, len(tokens) - 1), tokens[len(tokens) - 1]["marks"]
        if may_return(permits, item, marks) and is_allowed(permits, user, item):
            chosen[user, 0] = item


@loop
def propose_recent(states: States, permits: Permits, chosen: IntMatrix) -> None:
    for user in range(len(chosen)):
        state, own, found = state_of(states, user), chosen[user], 0
        tokens = state.tokens[-_SCANNED:]
        for token in range(len(tokens) - 1, -1, -1):
            item = item_of(tokens, token)
            is_further = not is_rejected(tokens, token) and not holds(own, item)
            if is_further and may_recommend(permits, user, state, item):
                own[found], found = item, found + 1
                if found == len(own):
                    break


@loop
def propose_frequent(states: States, permits: Permits, tally: Tally, chosen: IntMatrix) -> None:
    for user in range(len(chosen)):
        state = state_of(states, user)
        tokens = state.tokens[-_SCANNED:]
        for token in range(len(tokens) - 1, -1, -1):
            if tokens[token]["repeats"] > 1 and not is_rejected(tokens, token):
                place = place_for(tally, item_of(tokens, token))
                tally.strengths[place] += _LATELY / (_LATELY + len(tokens) - token)
        choose_strongest(tally, permits, user, state, chosen[user])


@loop
def propose_alike(
    states: States, permits: Permits, content: IntMatrix, shares: FloatVector, chosen: IntMatrix
) -> None:
    """Writes the user's latest items that share the current one's rarest label, as a creator is."""
    for user in range(len(chosen)):
        state, own, found = state_of(states, user), chosen[user], 0
        tokens = state.tokens[-2 * _SCANNED :]
        label = rarest_label(tokens, content, shares)
        for token in range(len(tokens) - 1, -1, -1):
            if found == len(own) or label == f.UNKNOWN:
                break
            item = item_of(tokens, token)
            is_alike = holds(content[np.uint32(item)], label) and not is_rejected(tokens, token)
            if is_alike and not holds(own, item) and may_recommend(permits, user, state, item):
                own[found], found = item, found + 1


@loop
def describe(states: States, candidates: IntMatrix, signals: FloatCube) -> None:
    for user in range(len(candidates)):
        state = state_of(states, user)
        tokens, last = state.tokens, len(state.tokens) - 1
        if last < 0:
            continue
        signals[user, :, _REPEAT_RATE] = 2 * _repeat_rate(tokens)
        signals[user, :, _GAP] = _gap_before_visit(tokens, last)
        for column in range(candidates.shape[1]):
            token = find(state, candidates[user, column])
            if token != ABSENT:
                _describe_taken(tokens, token, signals[user, column])


@compiled
def _describe_taken(tokens: Tokens, token: int, signal: FloatVector) -> None:
    """Takes the user's latest token with the candidate."""
    last, minute = len(tokens) - 1, tokens[token]["minute"]
    signal[_TAKEN], signal[_IS_CURRENT] = 1, 2 * (token == last)
    signal[_EVENTS_AGO] = math.log1p(last - token) / 2
    signal[_MINUTES_AGO] = math.log1p(tokens[last]["minute"] - minute) / 4
    signal[_GAP_BEFORE] = _gap_before_visit(tokens, token)
    signal[_GAP_AFTER] = feature_of(tokens, token + 1, f.TOKEN_GAP) / 8 if token < last else 0
    signal[_IN_CART] = tokens[token]["marks"] & IN_CART != 0
    signal[_BOUGHT] = tokens[token]["marks"] & BOUGHT != 0
    lately, earliest = 0.0, token
    for _ in range(_LATEST_TOKENS):
        lately, earliest = lately + _LATELY / (_LATELY + last - token), token
        if feature_of(tokens, token, f.TOKEN_TYPE) == f.FAVOURITE:
            signal[_LIKED] = 1
        token = earlier_token(tokens, token)
        if token < 0:
            break
    signal[_LATELY_SIGNAL] = 2 * math.log1p(lately)
    signal[_SPAN] = math.log1p(minute - tokens[earliest]["minute"]) / 4


@compiled
def _gap_before_visit(tokens: Tokens, token: int) -> float:
    return feature_of(tokens, previous_move(tokens, token) + 1, f.TOKEN_GAP) / 8


@compiled
def _repeat_rate(tokens: Tokens) -> float:
    """Returns the share of the user's latest moves that returned to an item, the last most."""
    repeats, total, weight, token = 0.0, 1.0, 1.0, len(tokens) - 1
    for _ in range(_HABIT_MOVES):
        repeats, total = repeats + weight * (tokens[token]["repeats"] > 1), total + weight
        token, weight = previous_move(tokens, token), 0.85 * weight
        if token < 0:
            break
    return repeats / total
