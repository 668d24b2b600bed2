"""What a user would get without a model."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np

from engine.arrays import Ints
from engine.evaluation.split import Split
from engine.history.history import History
from engine.history.interactions import Interactions
from engine.history.states import States
from engine.rules.catalogue import LiveCatalogue
from engine.rules.permits import Permits
from engine.rules.policy import Ask
from engine.search import live, own_items, own_steps, transitions
from engine.search.live_counts import LiveCounts
from engine.search.session_knn import SessionKnn
from engine.search.tally import Tally
from engine.search.trending import Trending
from engine.search.trending_sample import trending_sample
from engine.serving.fallback import permitted
from engine.training.data.timeline import Timeline

_REFRESHES = 50


class TrendingBaseline:
    """In a split in time, trending moves on through the test, as a worker's does."""

    def __init__(self, split: Split, exclude_seen: bool) -> None:
        self._split, self._data = split, split.data
        self._exclude_seen, self._catalogue = exclude_seen, LiveCatalogue()
        data, is_live = split.data, split.name == "time"
        engaged = np.flatnonzero(data.is_positive & (is_live | ~split.is_test))
        self._engaged = engaged[np.argsort(data.order[engaged])]
        shares = np.arange(_REFRESHES) / _REFRESHES
        moments = np.quantile(data.order[split.targets], shares, method="lower")
        self._moments = np.unique(moments) if is_live else np.array([len(data.order)])
        self._trendings = list(map(self._trending_before, self._moments))

    def items(self, history: History, event: int, k: int) -> list[str]:
        """Returns the list as it stood after the user's event before this one."""
        moment = self._data.order[event - 1]
        ranking = self._trendings[max(0, int(np.searchsorted(self._moments, moment, "right")) - 1)]
        ask = Ask(k, excluded=frozenset(filter(None, [history.current_item])))
        items = permitted(ranking, history, self._catalogue, self._exclude_seen, ask)
        return [item.item_id for item in islice(items, k)]

    def _trending_before(self, moment: int) -> Trending:
        earlier = self._engaged[: np.searchsorted(self._data.order[self._engaged], moment)]
        data, times = self._data, self._data.times[earlier]

        def read(count: int, until_ms: int, without_users: Collection[str]) -> Interactions:
            events = earlier[: np.searchsorted(times, until_ms, "right")]
            left_out = [bisect_left(data.user_ids, user_id) for user_id in without_users]
            events = events[~np.isin(data.users[events], left_out)] if left_out else events
            return self._split.interactions(events[-count:])

        return Trending(*trending_sample(read))


class _Counts:
    """Each method is a baseline that returns [users, k] of items, padded."""

    def __init__(self, split: Split, exclude_seen: bool, k: int) -> None:
        data, self._k = split.data, k
        trained_on = data.take_ups[~split.is_test[data.token_events[data.take_ups]]]
        events = data.token_events[trained_on]
        self._transitions = transitions.Transitions(*data.successors(trained_on))
        self._sessions = SessionKnn(
            data.users[events], data.items[events], data.times[events], data.item_count
        )
        self._permits = Permits.without_rules(data.item_count, exclude_seen)
        self._tally, self.live = Tally.empty(data.item_count), LiveCounts.empty(data.item_count)

    def co_visitation(self, states: States) -> Ints:
        permits, chosen = self._start(states)
        transitions.propose(states, permits, self._transitions, self._tally, chosen)
        return chosen

    def session_knn(self, states: States) -> Ints:
        return self._sessions.best(states, self._start(states)[0], self._k)

    def recently_viewed(self, states: States) -> Ints:
        permits, chosen = self._start(states)
        own_items.propose_recent(states, permits._replace(exclude_seen=False), chosen)
        return chosen

    def own_successors(self, states: States) -> Ints:
        """What this user took after the item, then what everyone did, then their latest items."""
        permits, chosen = self._start(states)
        own_steps.propose(states, permits, self._tally, chosen)
        after_latest = self._transitions.successors[states.current_items()][:, : self._k // 2]
        unseen = self.co_visitation(states)
        is_next = (unseen[:, :, None] == after_latest[:, None]).any(2)
        recent = self._start(states)[1]
        own_items.propose_recent(states, permits, recent)
        return np.hstack([chosen, unseen * is_next, recent, unseen])

    def fresh_counts(self, states: States) -> Ints:
        """What has lately followed the item, then what is taken most now."""
        permits, chosen = self._start(states)
        live.propose_successors(states, permits, self.live, self._tally, chosen)
        return np.hstack([chosen, live.propose_popular(states, permits, self.live, self._k)])

    def _start(self, states: States) -> tuple[Permits, Ints]:
        permits = self._permits.of(np.zeros(states.users, np.int64))
        return permits, np.zeros((states.users, self._k), np.int32)


def counted_baselines(
    split: Split, targets: Ints, exclude_seen: bool, k: int
) -> Iterator[tuple[str, list[list[str]]]]:
    """Yields each baseline's name, and its list before each target. A list may be short."""
    data, counts = split.data, _Counts(split, exclude_seen, k)
    baselines = {
        "co-visitation": counts.co_visitation,
        "session kNN": counts.session_knn,
        "recently viewed": counts.recently_viewed,
        "own successors": counts.own_successors,
    } | ({"fresh counts": counts.fresh_counts} if data.is_chronological else {})
    lists: dict[str, dict[int, list[str]]] = {name: {} for name in baselines}
    timeline = Timeline(data, targets, data.is_chronological)
    for rows, states in timeline.states():
        timeline.count_before(rows, counts.live)
        for name, baseline in baselines.items():
            item_ids = data.catalogue.vocabulary.item_ids[baseline(states)].tolist()
            for row, own in zip(rows.tolist(), item_ids, strict=True):
                lists[name][row] = list(dict.fromkeys(filter(None, own)))[:k]
    for name, by_row in lists.items():
        yield name, [by_row[row] for row in range(len(targets))]
