from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from itertools import islice

from engine.serving.history import History
from schemas.event import Event
from stream_app.store.events import EventStore

_LOADED_AT_ONCE = 256


class HistoryCache:
    """Recent users' histories within a byte budget. One whose revision has moved is dropped."""

    def __init__(self, store: EventStore, budget_bytes: int) -> None:
        self._store, self._spare_bytes = store, budget_bytes
        self._histories: OrderedDict[str, History] = OrderedDict()
        self.hits = self.misses = 0

    def follow(self, stored: Sequence[Event], revisions: Mapping[str, int]) -> None:
        """Applies our own write, wherever the revisions show that nobody else has written."""
        added = Counter(event.user_id for event in stored)
        for user_id, revision in revisions.items():
            history = self._histories.get(user_id)
            if history is None and revision == added[user_id]:
                self._keep(History(user_id))
            elif history is not None and history.revision + added[user_id] != revision:
                self._drop(user_id)
        for event in stored:
            if (history := self._histories.get(event.user_id)) is not None:
                self._spare_bytes += history.nbytes
                history.add(event)
                self._spare_bytes -= history.nbytes

    def get(self, user_ids: Sequence[str]) -> list[History]:
        missing = [user_id for user_id in user_ids if user_id not in self._histories]
        self.hits += len(user_ids) - len(missing)
        self.misses += len(missing)
        for start in range(0, len(missing), _LOADED_AT_ONCE):
            for history in self._store.histories(missing[start : start + _LOADED_AT_ONCE]):
                self._keep(history)
        for user_id in user_ids:
            self._histories.move_to_end(user_id)
        histories = [self._histories[user_id] for user_id in user_ids]
        while self._spare_bytes < 0:
            self._drop(next(iter(self._histories)))
        return histories

    def peek(self, user_id: str) -> History | None:
        return self._histories.get(user_id)

    def latest(self, count: int) -> list[History]:
        """The most recent first."""
        return list(islice(reversed(self._histories.values()), count))

    def _keep(self, history: History) -> None:
        self._histories[history.user_id] = history
        self._spare_bytes -= history.nbytes

    def _drop(self, user_id: str) -> None:
        self._spare_bytes += self._histories.pop(user_id).nbytes
