"""A history as one model sees it. Training builds its examples with this same code."""

import math

import numpy as np

from engine import features as f
from engine.arrays import Floats, Ints, compiled
from engine.serving.item_set import empty_item_set, note

_LAST_TOKEN_TIME = f.USER_COUNTS
_FIXED_BYTES = 1000


class UserState:
    """Tokens, the set of taken items and running counts. An event costs the same at any length."""

    __slots__ = ("_totals", "absorbed", "bits", "length", "table", "tokens")

    def __init__(self, capacity: int, catalogue_size: int) -> None:
        self.tokens = np.empty((capacity, 4), np.int32)
        self.table, self.bits = empty_item_set(capacity, catalogue_size)
        self._totals = np.zeros(f.USER_COUNTS + 1)
        self.length = 0  # tokens
        self.absorbed = 0  # events, impressions included

    @property
    def counts(self) -> Floats:
        return self._totals[: f.USER_COUNTS]

    @property
    def nbytes(self) -> int:
        return _FIXED_BYTES + self.tokens.nbytes + self.table.nbytes + self.bits.nbytes

    def has_room(self, events: int) -> bool:
        return self.length + events <= len(self.tokens)

    def absorb(self, items: Ints, rows: Ints) -> None:
        """Appends events, which must fit."""
        self.length = _absorb(
            items, rows, self.length, self.tokens, self.table, self.bits, self._totals
        )
        self.absorbed += len(items)


@compiled
def _gap_bucket(gap_ms: float) -> int:
    """Bucket 0 is for a user's first event, 1 for under a quarter second; then they double."""
    return min(f.GAP_BUCKETS - 1, 1 + int(math.log2(1 + gap_ms / 250)))


@compiled
def _absorb(
    items: Ints, rows: Ints, length: int, tokens: Ints, table: Ints, bits: Ints, totals: Floats
) -> int:
    for event in range(len(items)):
        item, kind, time = items[event], rows[event, f.ROW_TYPE], rows[event, f.ROW_TIME]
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
        if item != f.UNKNOWN:
            note(table, bits, item, length, take_up, kind == f.DISLIKE)
        length += 1
    return length
