import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from engine.arrays import Array, Flags, Ints
from engine.history.history import History
from engine.history.interactions import Interactions
from engine.log import DETAIL_COLUMNS, EVENT_COLUMNS, Log, event_of
from engine.training.data.dataset import Dataset
from engine.training.data.fairness import OF_EVENTS, fair_rows
from schemas.errors import StreamrecError
from schemas.event import Event


@dataclass(frozen=True)
class Split:
    """Each user's events before their cut are for training, the others for the test."""

    name: str
    log: Log
    data: Dataset
    cuts: Ints

    def __post_init__(self) -> None:
        if not len(self.targets):
            raise StreamrecError(
                "nothing to evaluate on: no user with a history moves to another item after the cut"
            )

    @classmethod
    def in_time(cls, log: Log, test_share: float = 0.1, cut_ms: int | None = None) -> Split:
        data = _dataset(log)
        if cut_ms is None:
            # A crawler's flood must not make up the whole test.
            order = np.append(
                np.sort(data.order[fair_rows(data.users, OF_EVENTS)]), len(data.order)
            )
            earlier = data.order < order[math.ceil((1 - test_share) * (len(order) - 1))]
        else:
            earlier = data.times < cut_ms
        return cls("time", log, data, data.cuts_after(earlier))

    @classmethod
    def leave_one_out(cls, log: Log) -> Split:
        data = _dataset(log)
        users = data.token_users[data.moves]
        last = np.diff(users, append=-1) != 0
        cuts = data.starts[1:].copy()
        cuts[users[last]] = data.token_events[data.moves[last]]
        return cls("leave-one-out", log, data, cuts)

    @cached_property
    def is_test(self) -> Flags:
        """For each event."""
        return np.arange(len(self.data.users)) >= self.cuts[self.data.users]

    @cached_property
    def targets(self) -> Ints:
        """The test's events at which a user with a history moves on, thinned for a crawler."""
        events: Ints = self.data.token_events[self.data.moves]
        events = events[self.is_test[events]]
        return events[fair_rows(self.data.users[events])]

    @cached_property
    def is_training_row(self) -> Flags:
        """For each row of the log."""
        rows = np.zeros(len(self.is_test), np.bool_)
        rows[self.data.arrivals] = ~self.is_test
        return rows

    @cached_property
    def training_log(self) -> Log:
        return Log(self.log.events.filter(self.is_training_row), self.log.items, self.log.users)

    def history(self, user: int, until_event: int) -> History:
        data, user_id = self.data, self.data.user_ids[user]
        own = slice(data.starts[user], until_event)
        item_ids = data.catalogue.vocabulary.item_ids[data.items[own]]
        names = None if self._type_names is None else self._type_names[data.kind_of[own]].tolist()
        latest = np.searchsorted(data.token_events, until_event) - 1
        has_tokens = latest >= data.token_starts[user]
        context = data.contexts[data.context_of[data.token_events[latest]]] if has_tokens else None
        attributes = self._attributes.get(user_id)
        return History(user_id, item_ids, data.events[own], attributes, 0, 0, names, context)

    def event(self, event: int) -> Event:
        return event_of(self._rows.row(self.data.arrivals[event]))

    def interactions(self, events: Ints) -> Interactions:
        data = self.data
        user_ids = list(map(data.user_ids.__getitem__, data.users[events].tolist()))
        item_ids = data.catalogue.vocabulary.item_ids[data.items[events]].tolist()
        return Interactions(user_ids, item_ids, data.times[events])

    @cached_property
    def _rows(self) -> pl.DataFrame:
        return self.log.events.select(*EVENT_COLUMNS, *DETAIL_COLUMNS).rechunk()

    @cached_property
    def _type_names(self) -> Array | None:
        names = [name for _, name in self.data.kinds]
        return np.array(names, object) if any(names) else None

    @cached_property
    def _attributes(self) -> dict[str, dict[str, str]]:
        return {user.user_id: user.attributes for user in self.log.users}


def _dataset(log: Log) -> Dataset:
    if log.events.is_empty():
        raise StreamrecError("nothing to evaluate on: there are no events")
    return Dataset.of(log)
