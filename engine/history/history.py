import sys
from array import array
from bisect import bisect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from engine.arrays import Ints
from engine.features import DISLIKE, IMPRESSION, NOT_WATCHED, ROW_TIME, ROW_TYPE
from schemas.event import Event

BYTES_PER_EVENT = 36
_FIXED_BYTES = 1200
_BYTES_PER_ATTRIBUTE = 120


class History:
    """A user's stored events by time, ties by arrival. It holds real ids, so it outlives models."""

    __slots__ = (
        "attributes",
        "current_item",
        "edition",
        "flat_rows",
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
        self.flat_rows = array("q", b"" if rows is None else rows.tobytes())
        self.newest_timestamp = self.flat_rows[ROW_TIME - 3] if self.item_ids else None
        self.current_item = self._latest_taken()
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
        profile = _BYTES_PER_ATTRIBUTE * len(self.attributes)
        return _FIXED_BYTES + profile + BYTES_PER_EVENT * len(self.item_ids)

    def rows(self) -> Ints:
        """A view, which must be dropped before the next `add`."""
        return np.frombuffer(self.flat_rows, np.int64).reshape(-1, 3)

    def add(self, event: Event) -> None:
        item_id, timestamp = sys.intern(event.item_id), event.timestamp
        row = (event.type, timestamp, NOT_WATCHED if event.watch_ms is None else event.watch_ms)
        if self.newest_timestamp is None or timestamp >= self.newest_timestamp:
            self.newest_timestamp = timestamp
            self.flat_rows.extend(row)
            self.item_ids.append(item_id)
            if event.type != IMPRESSION:
                self.current_item = item_id
        else:
            flat, events = self.flat_rows, range(len(self.item_ids))
            place = bisect(events, timestamp, key=lambda event: flat[3 * event + ROW_TIME])
            flat[3 * place : 3 * place] = array("q", row)
            self.item_ids.insert(place, item_id)
            if event.type != IMPRESSION:
                self.current_item = self._latest_taken()
            self.edition = object()
        self.sequence += 1
        self.revision += 1

    def taken_items(self) -> set[str]:
        return self._items_at(np.flatnonzero(self.rows()[:, ROW_TYPE] != IMPRESSION))

    def disliked_items(self) -> set[str]:
        return self._items_at(np.flatnonzero(self.rows()[:, ROW_TYPE] == DISLIKE))

    def _latest_taken(self) -> str | None:
        for event in reversed(range(len(self.item_ids))):
            if self.flat_rows[3 * event + ROW_TYPE] != IMPRESSION:
                return self.item_ids[event]
        return None

    def _items_at(self, places: Ints) -> set[str]:
        return set(map(self.item_ids.__getitem__, places.tolist()))
