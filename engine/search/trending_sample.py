"""Chooses the events that trending is made of, so that neither a bot nor a burst fills them."""

from collections import Counter
from collections.abc import Callable, Collection

import numpy as np

from engine.history.interactions import Interactions

WINDOW_EVENTS = 20_000
ANY_TIME = 2**62
_SHORTEST_SPAN_MS, _PARTS = 3_600_000, 12
_HEAVY_SHARE = 0.05  # of the events that were asked for

Read = Callable[[int, int, Collection[str]], Interactions]
"""Gives so many of the latest interactions up to a time, without those of some users."""


def latest_of_many(read: Read, count: int, until_ms: int = ANY_TIME) -> Interactions:
    """Returns the latest interactions. Where a few users have much of them, it reads past those."""
    latest = read(count, until_ms, ())
    events = Counter(latest.user_ids)
    heavy = [user_id for user_id, own in events.items() if own > _HEAVY_SHARE * count]
    if not heavy or len(latest.user_ids) < count:
        return latest
    earlier = read(sum(map(events.__getitem__, heavy)), int(latest.timestamps[0]), heavy)
    return Interactions.joined([earlier, latest])


def trending_sample(read: Read) -> Interactions:
    """Returns the latest events or, if those span under an hour, a sample of that hour."""
    latest = latest_of_many(read, WINDOW_EVENTS)
    times = latest.timestamps
    if len(times) < WINDOW_EVENTS or times[-1] - times[0] >= _SHORTEST_SPAN_MS:
        return latest
    ends = int(times[-1]) - _SHORTEST_SPAN_MS // _PARTS * np.arange(_PARTS - 1, -1, -1)
    parts = [latest_of_many(read, WINDOW_EVENTS // _PARTS, end) for end in ends.tolist()]
    return Interactions.joined(parts) if len(parts[0].item_ids) else latest
