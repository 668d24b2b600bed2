import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from engine.arrays import Ints
from engine.features import DISLIKE, IMPRESSION, NOT_WATCHED, ROW_TIME, ROW_TYPE
from schemas.event import Event

_FIXED_BYTES = 700
_BYTES_PER_ROW = 32


class History:
    """A user's stored events by time, ties by arrival. It holds real ids, so it outlives models."""

    __slots__ = (
        "_rows",
        "attributes",
        "current_item",
        "edition",
        "item_ids",
        "newest_timestamp",
        "published",
        "revision",
        "sequence",
        "user_id",
    )

    def __init__(
        self,
        user_id: str,
        item_ids: Iterable[str] = (),
        rows: Ints | None = None,
        attributes: Mapping[str, str] | None = None,
        sequence: int = 0,
        revision: int = 0,
    ) -> None:
        self.user_id, self.sequence, self.revision = user_id, sequence, revision
        self.attributes = attributes or {}
        self.item_ids = list(map(sys.intern, item_ids))
        self._rows = np.empty((0, 3), np.int64) if rows is None else rows
        tokens = np.flatnonzero(self._rows[:, ROW_TYPE] != IMPRESSION)
        self.current_item = self.item_ids[tokens[-1]] if len(tokens) else None
        self.newest_timestamp = int(self._rows[-1, ROW_TIME]) if self.item_ids else None
        # While this is the same object, events have only been appended.
        self.edition = object()
        self.published: Any = None  # the owner's note of the last list, which lives as long as this

    def __len__(self) -> int:
        return len(self.item_ids)

    @property
    def has_tokens(self) -> bool:
        return self.current_item is not None

    @property
    def nbytes(self) -> int:
        return _FIXED_BYTES + _BYTES_PER_ROW * len(self._rows)

    def rows(self, start: int = 0) -> Ints:
        return self._rows[start : len(self.item_ids)]

    def add(self, event: Event) -> None:
        place = count = len(self.item_ids)
        if count == len(self._rows):
            self._rows = np.concatenate([self._rows, np.empty((count // 4 + 8, 3), np.int64)])
        if self.newest_timestamp is None or event.timestamp >= self.newest_timestamp:
            self.newest_timestamp = event.timestamp
        else:
            place = int(np.searchsorted(self._rows[:count, ROW_TIME], event.timestamp, "right"))
            self._rows[place + 1 : count + 1] = self._rows[place:count]
            self.edition = object()
        watch_ms = NOT_WATCHED if event.watch_ms is None else event.watch_ms
        self._rows[place] = (event.type, event.timestamp, watch_ms)
        self.item_ids.insert(place, sys.intern(event.item_id))
        if (
            event.type != IMPRESSION
            and (self._rows[place + 1 : count + 1, ROW_TYPE] == IMPRESSION).all()
        ):
            self.current_item = self.item_ids[place]
        self.sequence += 1
        self.revision += 1

    def taken_items(self) -> set[str]:
        return self._items_at(np.flatnonzero(self.rows()[:, ROW_TYPE] != IMPRESSION))

    def disliked_items(self) -> set[str]:
        return self._items_at(np.flatnonzero(self.rows()[:, ROW_TYPE] == DISLIKE))

    def _items_at(self, places: Ints) -> set[str]:
        return set(map(self.item_ids.__getitem__, places.tolist()))
