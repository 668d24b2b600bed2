"""Counts the impressions to which a user has not responded."""

from collections.abc import Sequence
from itertools import islice, takewhile

from engine.arrays import Array
from engine.features import IMPRESSION

BYTES_PER_IMPRESSION = 48  # of an entry in a dictionary
_MOST_ITEMS = 1000


class IgnoredItems:
    """Any other event on an item is a response, after which its count starts again."""

    __slots__ = ("_counts", "_last_shown", "events_read", "limit")

    def __init__(self, limit: int) -> None:
        self.limit, self.events_read = limit, 0
        self._counts: dict[str, int] = {}
        self._last_shown: dict[str, int] = {}  # of the items at the limit, the latest last

    def read(self, item_ids: Sequence[str], events: Array) -> None:
        """Takes the next events of a history."""
        counts, last_shown = self._counts, self._last_shown
        kinds, times = events["type"].tolist(), events["time"].tolist()
        for item_id, kind, time in zip(item_ids, kinds, times, strict=True):
            if item_id in last_shown:
                del last_shown[item_id]
            if kind == IMPRESSION:
                counts[item_id] = count = counts.get(item_id, 0) + 1
                if count >= self.limit:
                    last_shown[item_id] = time
            elif item_id in counts:
                del counts[item_id]
        self.events_read += len(item_ids)

    def shown_after(self, time: int) -> list[str]:
        """Returns the latest of the items at the limit that were last shown after a time."""
        recent = takewhile(lambda pair: pair[1] > time, reversed(self._last_shown.items()))
        return [item_id for item_id, _ in islice(recent, _MOST_ITEMS)]
