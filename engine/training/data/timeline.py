"""Walks through a log as a worker would have met it."""

from collections.abc import Iterator

import numpy as np

from engine.arrays import Ints
from engine.history.states import States
from engine.search.live_counts import WARM_UP_EVENTS, LiveCounts, count
from engine.training.data.dataset import Dataset

_USERS_AT_ONCE = 256
_SLICES, _SHORTEST_SLICE = 500, 32  # of a walk in time, and the events in one


class Timeline:
    """Takes ascending events, and groups them into rounds that each have a user at most once.

    In time, the rounds follow the moments at which the lists for those events were made.
    """

    def __init__(self, data: Dataset, events: Ints, in_time: bool) -> None:
        self._data, self._events, self._in_time = data, events, in_time and len(events) > 0
        self._interactions, self._passed = np.empty(0, np.int64), 0
        if self._in_time:
            has_earlier = events > data.starts[data.users[events]]
            moments = np.where(has_earlier, data.order[events - 1], data.order[events] - 1)
            self._moments = np.maximum(moments, data.order[events].min() - 1)
            interactions = np.flatnonzero(data.is_positive)
            self._interactions = interactions[np.argsort(data.order[interactions])]
            self._orders = data.order[self._interactions]
            self._passed = max(0, self._until(self._moments) - WARM_UP_EVENTS)

    def rounds(self) -> Iterator[Ints]:
        """Yields rows of the events."""
        users = self._data.users[self._events]
        if not len(users):
            return
        slices = self._slices_in_time() if self._in_time else _slices_of_users(users)
        places = np.arange(len(users))
        opens = (np.diff(users, prepend=-1) != 0) | (np.diff(slices, prepend=-1) != 0)
        turns = places - np.maximum.accumulate(np.where(opens, places, 0))
        rounds = slices * len(users) + turns
        rows = np.argsort(rounds, kind="stable")
        yield from np.split(rows, np.flatnonzero(np.diff(rounds[rows])) + 1)

    def interactions_before(self, rows: Ints) -> Ints:
        """Returns the positive events between the last round and this one."""
        start = self._passed
        if self._in_time:
            self._passed = max(start, self._until(self._moments[rows]))
        return self._interactions[start : self._passed]

    def count_before(self, rows: Ints, live: LiveCounts) -> None:
        """Brings live counts in the data set's numbering up to this round."""
        if len(events := self.interactions_before(rows)):
            data = self._data
            count(live, data.users[events].astype(np.int64), data.items[events], data.times[events])

    def states(self) -> Iterator[tuple[Ints, States]]:
        """Yields each round with its users' states before their events."""
        data, events = self._data, self._events.astype(np.int64)
        users, user_of = np.unique(data.users[events], return_inverse=True)
        everyone, absorbed = data.empty_states(users), data.starts[users]
        for rows in self.rounds():
            states = everyone.of(user_of[rows])
            data.absorb(states, absorbed[user_of[rows]], events[rows])
            absorbed[user_of[rows]] = events[rows]
            yield rows, states

    def _until(self, moments: Ints) -> int:
        return int(np.searchsorted(self._orders, moments.min(), "right"))

    def _slices_in_time(self) -> Ints:
        ranks = np.argsort(np.argsort(self._moments, kind="stable"))
        return ranks // int(np.clip(len(ranks) // _SLICES, _SHORTEST_SLICE, _USERS_AT_ONCE))


def _slices_of_users(users: Ints) -> Ints:
    """Users with like numbers of events go together, which keeps the rounds full."""
    _, user_of, counts = np.unique(users, return_inverse=True, return_counts=True)
    slices: Ints = np.argsort(np.argsort(-counts, kind="stable"))[user_of] // _USERS_AT_ONCE
    return slices
