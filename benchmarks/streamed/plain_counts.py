"""The few lines of counting that a team would write in our place."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from benchmarks.streamed.protocols import HOUR_MS
from schemas.catalogue import Item
from schemas.event import Event

K = 10


class OwnSuccessors:
    """What this user took after this item, by count; then what everyone did; then their latest."""

    def __init__(self, past: Iterable[Event]) -> None:
        self._own, self._all = defaultdict(Counter), defaultdict(Counter)
        self._histories = defaultdict(list)
        self._add(past)

    def lists(self, records: Sequence[Item], events: Sequence[Event]) -> list[list[str]]:
        self._add(events)
        return [self._list(event.user_id, event.item_id) for event in events]

    def _add(self, events: Iterable[Event]) -> None:
        for event in events:
            if history := self._histories[event.user_id]:
                self._own[event.user_id, history[-1]][event.item_id] += 1
                self._all[history[-1]][event.item_id] += 1
            history.append(event.item_id)

    def _list(self, user_id: str, item_id: str) -> list[str]:
        counted = self._own[user_id, item_id].most_common() + self._all[item_id].most_common(2 * K)
        ranked = chain((each for each, _ in counted), self._histories[user_id][: -20 * K : -1])
        return [each for each in dict.fromkeys(ranked) if each != item_id][:K]


class FreshCounts:
    """The last hour's steps from this item, plus 20 times an item's share of ten minutes."""

    def __init__(self, past: Iterable[Event]) -> None:
        self._steps, self._clicks = deque(), deque()
        self._after, self._popular = defaultdict(Counter), Counter()
        self._histories = defaultdict(list)
        self._add(past)

    def lists(self, records: Sequence[Item], events: Sequence[Event]) -> list[list[str]]:
        self._add(events)
        shares = {each: 20 * n / len(self._clicks) for each, n in self._popular.most_common(200)}
        return [self._list(self._histories[event.user_id], shares) for event in events]

    def _add(self, events: Iterable[Event]) -> None:
        for event in events:
            if history := self._histories[event.user_id]:
                self._steps.append((event.timestamp, history[-1], event.item_id))
                self._after[history[-1]][event.item_id] += 1
            history.append(event.item_id)
            self._clicks.append(event)
            self._popular[event.item_id] += 1
            while self._steps and self._steps[0][0] < event.timestamp - HOUR_MS:
                _, before, after = self._steps.popleft()
                self._after[before][after] -= 1
            while self._clicks[0].timestamp < event.timestamp - HOUR_MS // 6:
                self._popular[self._clicks.popleft().item_id] -= 1

    def _list(self, history: list[str], shares: dict[str, float]) -> list[str]:
        scores, seen = self._after[history[-1]] + Counter(shares), set(history)
        return list(islice((each for each, _ in scores.most_common() if each not in seen), K))
