"""Turns events into a state's tokens and counts, and tokens into the encoder's input."""

import math

import numpy as np

from engine import features as f
from engine.arrays import ByteVector, IntCube, IntMatrix, Ints, IntVector, LongVector
from engine.history import item_set
from engine.history.amounts import with_item_duration
from engine.history.states import (
    BARRED,
    BOUGHT,
    IN_CART,
    REJECTED,
    Events,
    State,
    States,
    Tokens,
    earlier_token,
    feature_of,
    is_rejected,
    item_of,
    state_of,
)
from engine.loops import compiled, loop
from schemas.event_types import EventType

_COUNT = {name: column for column, name in enumerate(f.LAYOUT.counts)}
_NOT_COUNTED = -1
# For each event type, the column of its count.
_COUNT_OF_TYPE = np.array([_COUNT.get(kind.label, _NOT_COUNTED) for kind in EventType])
_SHOWN_COUNT_OF_TYPE = np.array(
    [_COUNT.get(f"shown {kind.label}", _NOT_COUNTED) for kind in EventType]
)
_IMPRESSIONS, _INTERACTIONS = _COUNT["impression"], _COUNT["interactions"]
_WATCHES, _LOG_WATCH_SECONDS = _COUNT["watches"], _COUNT["log watch seconds"]
_MOST_REPEATS = _FARTHEST_EARLIER = 2**16 - 1
_QUARTER_SECOND_MS = 250


@compiled
def _gap_bucket(gap_ms: int) -> int:
    """Bucket 0 is for a user's first event, 1 for under a quarter second; then they double."""
    return min(f.GAP_BUCKETS - 1, math.frexp(1 + max(0, gap_ms) / _QUARTER_SECOND_MS)[1])


def gap_in(bucket: int) -> int:
    """Returns a typical gap of a bucket, in milliseconds."""
    return round(_QUARTER_SECOND_MS * (2 ** (bucket - 0.5) - 1)) if bucket > 1 else 0


@loop
def absorb(
    states: States,
    starts: LongVector,
    ends: LongVector,
    items: IntVector,
    events: Events,
    token_types: ByteVector,
    durations_ms: IntVector,
    rejects: bool,
) -> None:
    """Appends to each state its own range of the events, which have the given items and types.

    An event costs the same at any length.
    """
    if not len(states.slots) == len(starts) == len(ends):
        raise IndexError("each user needs one range")
    if not len(items) == len(events) == len(token_types):
        raise IndexError("each event needs one item and one token type")
    for user in range(len(states.slots)):
        if not 0 <= starts[user] <= ends[user] <= len(events):
            raise IndexError("a user's range lies outside the events")
        header = states.headers[states.slots[user]]
        _, entries, bits = state_of(states, user)
        state = State(states.tokens[header["start"] :][: header["capacity"]], entries, bits)
        for event in range(starts[user], ends[user]):
            item = items[event]
            duration_ms = durations_ms[item] if item < len(durations_ms) else 0
            _absorb_event(header, state, item, events[event], token_types[event], duration_ms)
            if rejects and f.IS_NEGATIVE[events[event]["type"]]:
                _reject(state.tokens, header["length"] - 1, events[event]["type"] == f.DISLIKE)
                header["after_negative"] = header["length"]


@compiled
def _absorb_event(
    header: np.void, state: State, item: int, event: np.void, token_type: int, duration_ms: int
) -> None:
    """`state` has all the room for events, not only the tokens so far."""
    counts, length, kind, time = header["counts"], header["length"], event["type"], event["time"]
    if kind >= len(_COUNT_OF_TYPE) or _COUNT_OF_TYPE[kind] == _NOT_COUNTED:
        raise ValueError("an event of this type has no place in a history")
    if header["absorbed"] >= len(state.tokens):
        raise IndexError("a user's state has no room for another event")
    impressions = header["absorbed"] - length
    header["absorbed"] += 1
    counts[_COUNT_OF_TYPE[kind]] += 1
    if kind == f.IMPRESSION:
        shown = state.tokens[len(state.tokens) - 1 - impressions]
        shown["item"], shown["minute"] = item, time // 60_000
        return
    header["impressions_before"] = impressions
    moves_on = length == 0 or item_of(state.tokens, length - 1) != item
    counts[_INTERACTIONS] += moves_on
    if counts[_IMPRESSIONS] and _SHOWN_COUNT_OF_TYPE[kind] != _NOT_COUNTED:
        counts[_SHOWN_COUNT_OF_TYPE[kind]] += 1
    if kind == f.PLAY and event["watch_ms"] != f.NOT_WATCHED:
        counts[_WATCHES] += 1
        counts[_LOG_WATCH_SECONDS] += math.log1p(event["watch_ms"] / 1000)

    token = state.tokens[length]
    token["item"], token["minute"] = item, time // 60_000
    token["features"][f.TOKEN_TYPE - 1] = token_type
    amount = with_item_duration(event["amount"], event["watch_ms"], duration_ms)
    token["features"][f.TOKEN_AMOUNT - 1] = amount
    token["features"][f.TOKEN_GAP - 1] = _gap_bucket(time - header["last_time"]) if length else 0
    token["repeats"], token["earlier"], token["marks"] = moves_on, 0, 0
    earlier = item_set.note(state, item, length) if item != f.UNKNOWN else item_set.ABSENT
    if earlier != item_set.ABSENT:
        token["repeats"] = min(_MOST_REPEATS, state.tokens[earlier]["repeats"] + moves_on)
        token["earlier"] = length - earlier if length - earlier <= _FARTHEST_EARLIER else 0
        token["marks"] = state.tokens[earlier]["marks"] & (BARRED | BOUGHT | IN_CART)
    if kind == f.CART:
        token["marks"] |= IN_CART
    elif kind == f.PURCHASE:
        token["marks"] = token["marks"] & BARRED | BOUGHT
    elif kind == f.DISLIKE:
        token["marks"] |= BARRED
    header["last_time"], header["length"] = time, length + 1


@compiled
def _reject(tokens: Tokens, token: int, is_dislike: bool) -> None:
    """A negative token takes back the visit that it ends, and a dislike all the item's visits."""
    marks = REJECTED | BARRED if is_dislike else REJECTED
    while True:
        tokens[token]["marks"] |= marks
        earlier = earlier_token(tokens, token)
        is_reached = earlier >= 0 and (is_dislike or earlier == token - 1)
        if not is_reached or tokens[earlier]["marks"] & marks == marks:
            return
        token = earlier


def latest_tokens(
    states: States, count: int, input_items: Ints, features: Ints, situations: int
) -> tuple[Ints, Ints]:
    """Returns the encoder's tokens and their positions. Padding comes first, below position 0.

    `input_items` has for each item the one that the encoder is shown in its place, and a rejected
    item is hidden from it. `features` has the columns that the model reads. The situation's
    follow them, and are filled in for the last token alone.
    """
    tokens = np.zeros((states.users, count, 1 + len(features) + situations), np.int32)
    positions = np.empty((states.users, count), np.int32)
    _copy_latest(states, input_items, features, tokens, positions)
    return tokens, positions


@loop
def _copy_latest(
    states: States,
    input_items: IntVector,
    features: LongVector,
    chosen: IntCube,
    positions: IntMatrix,
) -> None:
    first_situation = 1 + len(features)
    for user in range(len(states.slots)):
        tokens, count = state_of(states, user).tokens, positions.shape[1]
        padding = max(0, count - len(tokens))
        for place in range(count):
            positions[user, place] = len(tokens) - count + place
        latest, own = tokens[len(tokens) - count + padding :], chosen[user, padding:]
        for token in range(len(latest)):
            if not is_rejected(latest, token):
                own[token, f.TOKEN_ITEM] = input_items[np.uint32(item_of(latest, token))]
            for feature in range(len(features)):
                own[token, 1 + feature] = feature_of(latest, token, features[feature])
        situation = states.headers[states.slots[user]]["situation"]
        for field in range(chosen.shape[2] - first_situation):
            chosen[user, count - 1, first_situation + field] = situation[field]


def copied(states: States, room: int, catalogue_size: int) -> States:
    """Returns copies in a pool of their own, each with room for so many more tokens."""
    copies = States.empty(states.column("absorbed") + room, catalogue_size)
    counters = ("last_time", "length", "absorbed", "impressions_before", "after_negative")
    for name in (*counters, "counts", "profile", "situation"):
        copies.headers[name] = states.column(name)
    for user in range(states.users):
        copies.tokens_of(user)[:] = states.tokens_of(user)
        copies.impressions_of(user)[:] = states.impressions_of(user)
    _index_tokens(copies)
    return copies


@loop
def _index_tokens(states: States) -> None:
    for user in range(len(states.slots)):
        state = state_of(states, user)
        for token in range(len(state.tokens)):
            if state.tokens[token]["item"] != f.UNKNOWN:
                item_set.note(state, state.tokens[token]["item"], token)


def bar_latest(states: States) -> None:
    """Keeps each user's current item out of all their later lists, as a dislike would."""
    states.tokens["marks"][states.column("start") + states.lengths - 1] |= BARRED
