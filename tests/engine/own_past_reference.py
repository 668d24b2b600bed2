"""The signals of a user's own past, in plain Python."""

import math
from collections import Counter
from itertools import accumulate, groupby

from schemas.event_types import EventType


def minutes(event):
    return event.timestamp // 60_000


class OwnPast:
    def __init__(self, events, gaps):
        self.events = events
        runs = [list(run) for _, run in groupby(events, lambda event: event.item_id)]
        self.path, self.openers = [run[0].item_id for run in runs], [run[0] for run in runs]
        starts = accumulate(map(len, runs), initial=0)
        self.gaps = gaps
        self.opening_gaps = {each: gaps[at] for each, at in zip(self.path, starts, strict=False)}
        self.gap = self.opening_gaps[self.path[-1]]
        self.visits = self._earlier_visits(len(self.path) - 1)[:48]
        self.previous_visits = self._earlier_visits(len(self.path) - 2)[:8]
        self.places = {}
        for place, event in enumerate(events):
            self.places.setdefault(event.item_id, []).append(place)
        seen, returns = Counter(), []
        for item_id in self.path:
            returns.append(seen[item_id] > 0)
            seen[item_id] += 1
        weights = [0.85**ago for ago in range(min(16, len(returns)))]
        returned = sum(weight * returns[-1 - ago] for ago, weight in enumerate(weights))
        self.repeat_rate = returned / (1 + sum(weights))

    def signals(self, item_id):
        return [*self._steps(item_id), *self._item(item_id), 2 * self.repeat_rate, self.gap / 8]

    def _earlier_visits(self, visit):
        return [n for n in reversed(range(visit)) if self.path[n] == self.path[visit]]

    def _at(self, visit):
        return self.path[visit] if 0 <= visit < len(self.path) else None

    def _steps(self, item_id):
        def decayed(visits, offset):
            return sum(0.9**n for n, at in enumerate(visits) if self._at(at + offset) == item_id)

        visits, path = self.visits, self.path
        followed = [n for n, at in enumerate(visits) if path[at + 1] == item_id]
        last = self.openers[visits[followed[0]] + 1] if followed else self.events[-1]
        same_two = sum(0.9**n for n in followed if self._at(visits[n] - 1) == path[-2])
        soon = sum(decayed(visits, offset) / offset for offset in range(2, 6))
        after_previous = sum(decayed(self.previous_visits, n) / (n + 1) for n in range(1, 5))
        return [
            2 * math.log1p(len(followed)),
            4 * decayed(visits, 1) / (sum(0.9**n for n in range(len(visits))) + 0.5),
            2 / (1 + followed[0]) if followed else 0.0,
            math.log1p(minutes(self.events[-1]) - minutes(last)) / 4,
            2 * math.log1p(same_two),
            math.log1p(4 * soon),
            2 * math.log1p(decayed(visits, -1)),
            math.log1p(4 * after_previous),
            math.log1p(len(visits)) / 2,
        ]

    def _item(self, item_id):
        if not (places := self.places.get(item_id, [])[-8:]):
            return [0.0] * 9
        last, events = len(self.events) - 1, self.events
        return [
            1.0,
            2.0 * (places[-1] == last),
            math.log1p(last - places[-1]) / 2,
            math.log1p(minutes(events[-1]) - minutes(events[places[-1]])) / 4,
            2 * math.log1p(sum(32 / (32 + last - place) for place in places)),
            float(any(events[place].type == EventType.FAVOURITE for place in places)),
            self.opening_gaps[item_id] / 8,
            self.gaps[places[-1] + 1] / 8 if places[-1] < last else 0.0,
            math.log1p(minutes(events[places[-1]]) - minutes(events[places[0]])) / 4,
        ]
