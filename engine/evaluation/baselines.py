"""What a user would get without a model."""

from itertools import islice

import numpy as np

from engine.evaluation.split import Split
from engine.features import FAVOURITE
from engine.history.history import History
from engine.history.states import States
from engine.rules.catalogue import LiveCatalogue
from engine.rules.permits import Permits
from engine.rules.policy import Ask
from engine.search.transitions import Transitions
from engine.search.trending import WINDOW_EVENTS, Trending
from engine.serving.fallback import permitted

_REFRESHES = 50


class Baselines:
    def __init__(self, split: Split, exclude_seen: bool) -> None:
        self._data = data = split.data
        self._exclude_seen = exclude_seen
        trained_on = data.take_ups[~split.is_test[data.token_events[data.take_ups]]]
        self._transitions = Transitions(*data.successors(trained_on))
        self._permits = Permits.without_rules(data.item_count, exclude_seen)
        self._catalogue = LiveCatalogue()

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
        ranking = self._trendings[latest]
        items = permitted(ranking, history, self._catalogue, self._exclude_seen, Ask(k))
        return [item.item_id for item in islice(items, k)]

    def co_visitation(self, states: States, k: int) -> list[list[str]]:
        """The items that others took around each user's latest ones."""
        best = self._transitions.best(states, self._permits.of(np.zeros(states.users, np.int64)), k)
        return [list(filter(None, own)) for own in self._data.catalogue.vocabulary.item_ids[best]]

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
