"""The set of a user's items: an open-addressed table of their latest tokens, behind a bit filter.

Nearly every lookup is a miss, which the filter answers from a few cache lines. The table has
half as many entries again as its state has room for tokens, so it never fills up.
"""

import numpy as np

from engine.history.states import State
from engine.loops import compiled

ABSENT = -1


@compiled
def _entry(state: State, item: int) -> int:
    """Returns the entry that holds an item, or else the empty one where it belongs."""
    entries = state.entries
    entry = (int(item) * 0x9E3779B1 & 0xFFFFFFFF) * len(entries) >> 32
    while True:
        token = entries[np.uint64(entry)]  # an unsigned index needs no check for its sign
        if token == 0 or state.tokens[np.uint32(token - 1)]["item"] == item:
            return int(entry)
        entry = entry + 1 if entry + 1 < len(entries) else 0


@compiled
def may_hold(state: State, item: int) -> int:
    """Returns 0 if the user certainly lacks the item, and otherwise 1."""
    byte = state.filter[np.uint64((item >> 3) & (len(state.filter) - 1))]
    return int(byte) >> (item & 7) & 1


@compiled
def latest_token(state: State, item: int) -> int:
    """Returns the user's latest token with an item, or `ABSENT`."""
    return int(state.entries[np.uint64(_entry(state, item))]) - 1


@compiled
def find(state: State, item: int) -> int:
    """Is `latest_token` for an item that the user probably lacks."""
    return latest_token(state, item) if may_hold(state, item) else ABSENT


@compiled
def note(state: State, item: int, token: int) -> int:
    """Makes a token its item's latest, and returns the one that was, or `ABSENT`."""
    state.filter[(item >> 3) & (len(state.filter) - 1)] |= 1 << (item & 7)
    entry = _entry(state, item)
    earlier = state.entries[entry] - 1
    state.entries[entry] = token + 1
    return int(earlier)
