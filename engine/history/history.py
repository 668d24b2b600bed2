import copy
import struct
import sys
from bisect import bisect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from engine.arrays import Array, Ints
from engine.features import DISLIKE, EVENT, IMPRESSION, NOT_WATCHED, PURCHASE
from engine.history.amounts import amount_level
from engine.history.ignored import BYTES_PER_IMPRESSION, IgnoredItems
from schemas.event import Event
from schemas.event_types import BUILT_IN

BYTES_PER_EVENT = (EVENT.itemsize + 8) * 9 // 8 + 1  # with its id's pointer, and room to grow
NO_STATE = 0
_FIXED_BYTES = 900
_BYTES_PER_ATTRIBUTE = 60
_BYTES_PER_NAME = 9
_BYTES_PER_CONTEXT_FIELD = 160
_NO_ATTRIBUTES: Mapping[str, str] = {}
_BUILT_IN = {kind.label: int(kind) for kind in BUILT_IN}
_CODES = {8: "q", 4: "i", 1: "B"}
_RECORD = struct.Struct("=" + "".join(_CODES[EVENT[name].itemsize] for name in EVENT.names or ()))
_TYPE_OFFSET = _RECORD.size - 1


def full_context(context: dict[str, str] | None, surface: str | None) -> dict[str, str] | None:
    """To a model, the surface is one more field of the context."""
    return {**(context or {}), "surface": surface} if surface else context


class History:
    """A user's stored events by time, ties by arrival. It holds real ids, so it outlives models."""

    __slots__ = (
        "_ignored",
        "attributes",
        "context",
        "current_item",
        "impressions",
        "item_ids",
        "names",
        "newest_timestamp",
        "packed",
        "published",
        "revision",
        "sequence",
        "state_ticket",
        "user_id",
    )

    def __init__(
        self,
        user_id: str,
        item_ids: Iterable[str] = (),
        events: Array | None = None,
        attributes: Mapping[str, str] | None = None,
        sequence: int = 0,
        revision: int = 0,
        names: list[str | None] | None = None,
        context: Mapping[str, str] | None = None,
    ) -> None:
        """`events` has an `EVENT` for each item id.

        `names` has the name of each event's declared type, and is None if there is no such event.
        `context` is that of the latest event that is not an impression.
        """
        self.names, self.context = names, context
        self.user_id, self.sequence, self.revision = user_id, sequence, revision
        self.attributes = attributes or _NO_ATTRIBUTES
        self.item_ids = list(map(sys.intern, item_ids))
        self.packed = bytearray(b"" if events is None else events.tobytes())
        if len(self.packed) != EVENT.itemsize * len(self.item_ids):
            raise ValueError("a history needs one event for each item id")
        self.newest_timestamp = self.time_and_type(len(self) - 1)[0] if self.item_ids else None
        latest = self._latest_token()
        self.current_item = None if latest is None else self.item_ids[latest]
        self.impressions = self.packed[_TYPE_OFFSET :: _RECORD.size].count(IMPRESSION)
        self._ignored: IgnoredItems | None = None
        self.state_ticket = NO_STATE  # with which a model's cache finds this user's state
        self.published: Any = None  # the owner's note of the last list, which lives as long as this

    def __len__(self) -> int:
        return len(self.item_ids)

    @property
    def has_tokens(self) -> bool:
        return self.current_item is not None

    @property
    def nbytes(self) -> int:
        profile = _BYTES_PER_ATTRIBUTE * len(self.attributes)
        events = BYTES_PER_EVENT * len(self.item_ids) + BYTES_PER_IMPRESSION * self.impressions
        names = _BYTES_PER_NAME * len(self.names or ())
        context = _BYTES_PER_CONTEXT_FIELD * len(self.context or ())
        return _FIXED_BYTES + profile + events + names + context

    def events(self) -> Array:
        """Returns a view, which must be dropped before the next `add`."""
        return np.frombuffer(self.packed, EVENT)

    def time_and_type(self, event: int) -> tuple[int, int]:
        time, _, _, kind = _RECORD.unpack_from(self.packed, event * _RECORD.size)
        return time, kind

    def add(self, event: Event) -> None:
        item_id, timestamp = sys.intern(event.item_id), event.timestamp
        watch_ms = NOT_WATCHED if event.watch_ms is None else event.watch_ms
        amount = amount_level(event.watch_ms, event.duration_ms, event.value)
        record, place = _RECORD.pack(timestamp, watch_ms, amount, event.type), len(self.item_ids)
        if event.name and self.names is None:
            self.names = [None] * place
        if self.newest_timestamp is None or timestamp >= self.newest_timestamp:
            self.newest_timestamp = timestamp
            self.packed += record
            self.item_ids.append(item_id)
            is_latest_token = event.type != IMPRESSION
        else:
            place = bisect(range(len(self)), timestamp, key=lambda n: self.time_and_type(n)[0])
            self.packed[place * _RECORD.size : place * _RECORD.size] = record
            self.item_ids.insert(place, item_id)
            is_latest_token = event.type != IMPRESSION and place == self._latest_token()
            self.state_ticket = NO_STATE  # a state can only be appended to
            self._ignored = None
        if self.names is not None:
            self.names.insert(place, event.name and sys.intern(event.name))
        if is_latest_token:
            self.current_item, self.context = item_id, full_context(event.context, event.surface)
        self.impressions += event.type == IMPRESSION
        self.sequence += 1
        self.revision += 1

    def ignored_items(self, limit: int) -> IgnoredItems:
        """Only the events since the last call are read."""
        if self._ignored is None or self._ignored.limit != limit:
            self._ignored = IgnoredItems(limit)
        if (start := self._ignored.events_read) < len(self):
            self._ignored.read(self.item_ids[start:], self.events()[start:])
        return self._ignored

    def seen_items(self) -> set[str]:
        return self._items_at(np.flatnonzero(self.events()["type"] != IMPRESSION))

    def disliked_items(self) -> set[str]:
        return self._items_at(np.flatnonzero(self.events()["type"] == DISLIKE))

    def bought_items(self) -> set[str]:
        return self._items_at(np.flatnonzero(self.events()["type"] == PURCHASE))

    def items_with(self, label: str, after_ms: float) -> set[str]:
        """Returns the items of the later events of one type, which may be a declared one."""
        events = self.events()
        if label in _BUILT_IN:
            is_of_type = events["type"] == _BUILT_IN[label]
        elif self.names:
            is_of_type = np.array(self.names, object) == label
        else:
            return set()
        return self._items_at(np.flatnonzero(is_of_type & (events["time"] > after_ms)))

    def extended(self, events: Iterable[Event]) -> History:
        """Returns a copy as if these had happened too. Its `sequence` counts only stored events."""
        names = self.names and list(self.names)
        counters = self.sequence, self.revision
        other = History(
            self.user_id,
            self.item_ids,
            self.events(),
            self.attributes,
            *counters,
            names,
            self.context,
        )
        for event in events:
            other.add(event)
        other.sequence, other.revision = counters
        return other

    def in_context(self, context: Mapping[str, str]) -> History:
        """Returns a view with some fields of the context replaced. It must not be added to."""
        view = copy.copy(self)
        view.context = {**(self.context or {}), **context}
        return view

    def _latest_token(self) -> int | None:
        for event in reversed(range(len(self.item_ids))):
            if self.time_and_type(event)[1] != IMPRESSION:
                return event
        return None

    def _items_at(self, places: Ints) -> set[str]:
        return set(map(self.item_ids.__getitem__, places.tolist()))
