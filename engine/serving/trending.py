from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from engine.arrays import Ints

WINDOW_EVENTS = 20_000


class Trending:
    """Items by their share of recent users' attention, with older events counting less."""

    def __init__(self, user_ids: Sequence[str], item_ids: Sequence[str], timestamps: Ints) -> None:
        """Takes the latest clicks, plays and favourites. A user counts once for an item."""
        self.events = len(item_ids)
        self._shares: list[tuple[str, float]] = []
        if not self.events:
            return
        ages = timestamps.max() - timestamps
        # The half-life follows the traffic: half the events are younger than it.
        weights = (0.5 ** (ages / max(1.0, float(np.median(ages))))).tolist()
        oldest_first = np.argsort(timestamps, kind="stable").tolist()
        latest = {(user_ids[row], item_ids[row]): weights[row] for row in oldest_first}
        attention: dict[str, float] = defaultdict(float)
        for (_, item_id), weight in latest.items():
            attention[item_id] += weight
        total = sum(attention.values())
        shares = ((item_id, round(weight / total, 6)) for item_id, weight in attention.items())
        self._shares = sorted(shares, key=lambda pair: (-pair[1], pair[0]))

    def __iter__(self) -> Iterator[tuple[str, float]]:
        return iter(self._shares)
