"""What a user would get without a model."""

import numpy as np

from engine.evaluation.split import Split
from engine.features import FAVOURITE
from engine.serving.history import History
from engine.serving.policy import trending_list
from engine.serving.retrieval import Retrieval
from engine.serving.transitions import Transitions
from engine.serving.trending import WINDOW_EVENTS, Trending
from engine.serving.user_state import UserState
from engine.training.successors import count_successors

_REFRESHES = 50


class Baselines:
    def __init__(self, split: Split, exclude_seen: bool) -> None:
        self._data = data = split.data
        self._exclude_seen = exclude_seen
        trained_on = data.take_ups[~split.is_test[data.token_events[data.take_ups]]]
        self._transitions = Transitions(*count_successors(data, trained_on))
        self._rules = Retrieval(np.empty((data.item_count, 0), np.float32), None, exclude_seen)

        # In a split in time, trending moves on through the test, as a worker's does.
        live = split.name == "time"
        engaged = np.flatnonzero((data.types <= FAVOURITE) & (live | ~split.is_test))
        self._engaged = engaged[np.argsort(data.order[engaged])]
        shares = np.arange(_REFRESHES) / _REFRESHES
        moments = np.quantile(data.order[split.targets], shares, method="lower")
        self._moments = np.unique(moments) if live else np.array([len(data.order)])
        self._trendings = list(map(self._trending_before, self._moments))

    def trending(self, history: History, event: int, k: int) -> list[str]:
        latest = max(0, int(np.searchsorted(self._moments, self._data.order[event], "right")) - 1)
        items = trending_list(self._trendings[latest], history, frozenset(), self._exclude_seen, k)
        return [item.item_id for item in items]

    def co_visitation(self, state: UserState, trending: list[str], k: int) -> list[str]:
        """The items that others took around the user's latest ones, filled up with trending."""
        best = self._rules.best(state, *self._transitions.gather(state), k)
        return list(dict.fromkeys([*self._data.catalogue.vocabulary.item_ids[best], *trending]))[:k]

    def _trending_before(self, moment: int) -> Trending:
        data = self._data
        events = self._engaged[: np.searchsorted(data.order[self._engaged], moment)][
            -WINDOW_EVENTS:
        ]
        return Trending(
            [data.user_ids[user] for user in data.users[events]],
            data.catalogue.vocabulary.item_ids[data.items[events]].tolist(),
            data.times[events],
        )
