from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched

from engine.history.history import History
from engine.rules.policy import Ask
from engine.serving.recommender import Recommender
from schemas import limits
from schemas.event import Event
from schemas.recommendation import Recommendation
from stream_app.store.erasure import digest
from stream_app.store.events import EventStore

_LOADED_AT_ONCE = 256
_GROWTH_PAST_LIMIT = 1.1  # after which a history is loaded again, without its oldest events


def lists_for(
    recommender: Recommender, histories: Sequence[History], asks: Sequence[Ask]
) -> list[list[Recommendation]]:
    """Returns a list for each request and history. Joined ids may give one history twice."""
    distinct = list({history.user_id: history for history in histories}.values())
    place_of = {history.user_id: place for place, history in enumerate(distinct)}
    return [
        [lists[place_of[history.user_id]] for history in histories]
        for lists in recommender.recommend_each(distinct, asks)
    ]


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
        longest = _GROWTH_PAST_LIMIT * limits.MAX_HISTORY_EVENTS
        for user_id, revision in revisions.items():
            history, own = self.peek(user_id), added.get(user_id, 0)
            if history is None:
                if revision and revision == own:
                    self._keep(History(user_id))
            elif history.revision + own != revision or len(history) + own > longest:
                self.drop([user_id])
        for event in stored:
            if (history := self.peek(event.user_id)) is not None:
                self._spare_bytes += history.nbytes
                history.add(event)
                self._spare_bytes -= history.nbytes

    def get(self, user_ids: Sequence[str]) -> list[History]:
        """An id that has joined a user gives that user's history, which is not kept under it."""
        missing = [user_id for user_id in user_ids if user_id not in self._histories]
        self.hits += len(user_ids) - len(missing)
        self.misses += len(missing)
        of_joined = {}
        for page in batched(missing, _LOADED_AT_ONCE):
            for user_id, history in zip(page, self._store.histories(page), strict=True):
                if history.user_id == user_id:
                    self._keep(history)
                else:
                    of_joined[user_id] = history
        histories = []
        for user_id in user_ids:
            if user_id in of_joined:
                histories.append(of_joined[user_id])
            else:
                self._histories.move_to_end(user_id)
                histories.append(self._histories[user_id])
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
