from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping, Sequence

from engine.history.history import History
from schemas import limits
from schemas.event import Event
from stream_app.store.erasure import digest
from stream_app.store.events import EventStore

_LOADED_AT_ONCE = 256


class HistoryCache:
    """Recent users' histories within a byte budget. One whose revision has moved is dropped."""

    def __init__(self, store: EventStore, budget_bytes: int) -> None:
        self._store, self._spare_bytes = store, budget_bytes
        self._histories: OrderedDict[str, History] = OrderedDict()
        self._by_digest: dict[int, str] = {}  # since an erasure names its users only so
        self.peek = self._histories.get
        self.hits = self.misses = 0

    def apply(self, stored: Sequence[Event], revisions: Mapping[str, int]) -> None:
        """Applies our own write, wherever the revisions show that nobody else has written."""
        added = Counter(event.user_id for event in stored)
        for user_id, revision in revisions.items():
            history, own = self.peek(user_id), added.get(user_id, 0)
            if history is None:
                if revision and revision == own:
                    self._keep(History(user_id))
            elif (
                history.revision + own != revision
                or history.sequence + own > limits.MAX_HISTORY_EVENTS
            ):
                self.drop([user_id])
        for event in stored:
            if (history := self.peek(event.user_id)) is not None:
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
        self.trim()
        return histories

    def trim(self) -> None:
        while self._spare_bytes < 0:
            self.drop([next(iter(self._histories))])

    def user_ids(self) -> list[str]:
        return list(self._histories)

    def drop(self, user_ids: Iterable[str]) -> None:
        for user_id in user_ids:
            if (history := self._histories.pop(user_id, None)) is not None:
                self._spare_bytes += history.nbytes
                self._by_digest.pop(hash(digest(user_id)), None)

    def drop_erased(self, digests: Iterable[str]) -> None:
        self.drop(list(filter(None, map(self._by_digest.get, map(hash, digests)))))

    def _keep(self, history: History) -> None:
        self._histories[history.user_id] = history
        self._by_digest[hash(digest(history.user_id))] = history.user_id
        self._spare_bytes -= history.nbytes
