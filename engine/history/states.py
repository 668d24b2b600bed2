"""A history as one model sees it. Training builds its examples with this same code.

A state is one block of memory, so that a compiled loop takes a batch as an array of addresses.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from engine import features as f
from engine.arrays import Floats, Ints
from engine.history import item_set
from engine.loops import compiled, pointer

_LENGTH, _DISTINCT, _CAPACITY, _ENTRIES, _FILTER_BYTES = range(5)
_LAST_TOKEN_TIME = f.USER_COUNTS
_TOTALS_AT, _TOKENS_AT = 32, 128  # in bytes
_ROW_BYTES = 16  # of a token, and of an entry of the item set
_OBJECT_BYTES = 1000  # of the Python objects that hold a state in a cache
_SPARE_ITEMS = 64


class Parts(NamedTuple):
    tokens: Ints  # [length, 4]
    table: Ints
    bits: Ints
    totals: Floats


@compiled
def _head(address: int) -> Ints:
    head: Ints = numba.carray(pointer(address), 5, np.int32)
    return head


@compiled
def parts(address: int) -> Parts:
    """Views of a state, which its owner must keep alive."""
    head = _head(address)
    table_at = address + _TOKENS_AT + _ROW_BYTES * head[_CAPACITY]
    bits_at = table_at + _ROW_BYTES * head[_ENTRIES]
    return Parts(
        numba.carray(pointer(address + _TOKENS_AT), (int(head[_LENGTH]), 4), np.int32),
        numba.carray(pointer(table_at), (int(head[_ENTRIES]), 4), np.int32),
        numba.carray(pointer(bits_at), int(head[_FILTER_BYTES]), np.uint8),
        numba.carray(pointer(address + _TOTALS_AT), f.USER_COUNTS + 1, np.float64),
    )


class UserState:
    """Tokens, the set of taken items and running counts. An event costs the same at any length."""

    __slots__ = ("_block", "_item_capacity", "_sizes", "_words", "absorbed", "address")

    def __init__(self, capacity: int, catalogue_size: int, strangers: int = 0) -> None:
        """For so many events. `strangers` of them may have items outside the catalogue."""
        self._sizes = (capacity, catalogue_size, strangers)
        self._item_capacity = min(capacity, catalogue_size + strangers + _SPARE_ITEMS)
        entries, filter_bytes = item_set.sizes(self._item_capacity, catalogue_size)
        size = _TOKENS_AT + _ROW_BYTES * (capacity + entries) + filter_bytes
        self._block = np.zeros(size // 4, np.int32)
        self._block[_CAPACITY : _FILTER_BYTES + 1] = capacity, entries, filter_bytes
        self._words, self.address = self._block.data, self._block.ctypes.data
        self.absorbed = 0  # events, impressions included

    @property
    def length(self) -> int:
        """In tokens."""
        return self._words[_LENGTH]

    @property
    def tokens(self) -> Ints:
        return self._block[_TOKENS_AT // 4 :][: 4 * self.length].reshape(-1, 4)

    @property
    def counts(self) -> Floats:
        return self._totals[: f.USER_COUNTS]

    @property
    def last_time(self) -> int:
        return int(self._totals[_LAST_TOKEN_TIME])

    @property
    def _totals(self) -> Floats:
        return self._block[_TOTALS_AT // 4 : _TOKENS_AT // 4].view(np.float64)

    @property
    def nbytes(self) -> int:
        return _OBJECT_BYTES + self._block.nbytes

    def has_room(self, events: int) -> bool:
        words = self._words
        return (
            words[_LENGTH] + events <= words[_CAPACITY]
            and words[_DISTINCT] + events <= self._item_capacity
        )

    def absorb(self, keys: Ints, rows: Ints) -> None:
        """Appends events, which must fit. `Vocabulary.keys` gives their items."""
        _absorb(self.address, keys, rows)
        self.absorbed += len(keys)

    def copy(self, room: int) -> "UserState":
        """With room for so many more events."""
        capacity, catalogue_size, strangers = self._sizes
        copy = UserState(capacity + room, catalogue_size, strangers + room)
        _copy(self.address, copy.address)
        return copy


def addresses(states: Sequence[UserState]) -> Ints:
    return np.array([state.address for state in states], np.int64)


@compiled
def _gap_bucket(gap_ms: float) -> int:
    """Bucket 0 is for a user's first event, 1 for under a quarter second; then they double."""
    return min(f.GAP_BUCKETS - 1, 1 + int(math.log2(1 + gap_ms / 250)))


def gap_in(bucket: int) -> int:
    """In milliseconds."""
    return round(250 * (2 ** (bucket - 0.5) - 1)) if bucket > 1 else 0


@compiled
def _absorb(address: int, keys: Ints, rows: Ints) -> None:
    head, (_, table, bits, totals) = _head(address), parts(address)
    tokens = numba.carray(pointer(address + _TOKENS_AT), (int(head[_CAPACITY]), 4), np.int32)
    for event in range(len(keys)):
        key, kind, time = keys[event], rows[event, f.ROW_TYPE], rows[event, f.ROW_TIME]
        item, length = max(key, f.UNKNOWN), head[_LENGTH]
        totals[kind] += 1
        if kind == f.IMPRESSION:
            continue
        take_up = length == 0 or tokens[length - 1, f.TOKEN_ITEM] != item
        totals[f.TAKE_UPS] += take_up
        if kind != f.DISLIKE and totals[f.IMPRESSION]:
            totals[f.SHOWN_COUNTS + kind] += 1
        if kind == f.PLAY and rows[event, f.ROW_WATCH] != f.NOT_WATCHED:
            totals[f.WATCHES] += 1
            totals[f.LOG_WATCH_SUM] += math.log1p(rows[event, f.ROW_WATCH] / 1000)
        tokens[length, f.TOKEN_ITEM] = item
        tokens[length, f.TOKEN_TYPE] = kind
        tokens[length, f.TOKEN_GAP] = _gap_bucket(time - totals[_LAST_TOKEN_TIME]) if length else 0
        tokens[length, f.TOKEN_MINUTE] = time // 60_000
        totals[_LAST_TOKEN_TIME] = time
        if key != f.UNKNOWN:
            head[_DISTINCT] += item_set.note(table, bits, key, length, take_up, kind == f.DISLIKE)
        head[_LENGTH] += 1


@compiled
def absorb_all(states: Ints, starts: Ints, ends: Ints, keys: Ints, rows: Ints) -> None:
    """Each state takes its own range of the events."""
    for user in range(len(states)):
        own = slice(starts[user], ends[user])
        _absorb(states[user], keys[own], rows[own])


@compiled
def lengths_of(states: Ints) -> Ints:
    return np.array([_head(address)[_LENGTH] for address in states], np.int32)


@compiled
def counts_of(states: Ints) -> Floats:
    counts = np.empty((len(states), f.USER_COUNTS), np.float32)
    for user in range(len(states)):
        totals = parts(states[user]).totals
        for column in range(f.USER_COUNTS):
            counts[user, column] = totals[column]
    return counts


@compiled
def tokens_at(states: Ints, positions: Ints) -> Ints:
    """The encoder's input for [users, tokens] positions. Those below 0 are padding."""
    chosen = np.zeros((len(states), positions.shape[1], f.TOKEN_MINUTE), np.int32)
    for user in range(len(states)):
        tokens = parts(states[user]).tokens
        for place in range(positions.shape[1]):
            if positions[user, place] >= 0:
                for column in range(f.TOKEN_MINUTE):
                    chosen[user, place, column] = tokens[positions[user, place], column]
    return chosen


@compiled
def bar(states: Ints, items: Ints) -> None:
    """As if each user disliked an item that they have just taken."""
    for user in range(len(states)):
        tokens, table, bits, _ = parts(states[user])
        if items[user] != f.UNKNOWN:
            item_set.note(table, bits, items[user], len(tokens) - 1, False, True)


@compiled
def _copy(source: int, target: int) -> None:
    for word in (_LENGTH, _DISTINCT):
        _head(target)[word] = _head(source)[word]
    old, new = parts(source), parts(target)
    for token in range(len(old.tokens)):
        for column in range(4):
            new.tokens[token, column] = old.tokens[token, column]
    for column in range(len(old.totals)):
        new.totals[column] = old.totals[column]
    for entry in old.table:
        item, token, times, barred = entry
        if item != f.UNKNOWN:
            item_set.note(new.table, new.bits, item, token, times, barred)
