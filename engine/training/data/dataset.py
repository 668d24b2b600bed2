"""A log as arrays, sorted by user, then time, then arrival."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from engine import features as f
from engine.arrays import Array, Flags, Floats, Ints
from engine.history.states import States
from engine.history.tokens import absorb
from engine.log import Log
from engine.search.successor_counts import count_successors
from engine.training.data.catalogue import Catalogue

_SESSION_GAP_MS = 30 * 60 * 1000
_REPEATS_MATTER_ABOVE = 0.05
_USERS_AT_ONCE = 4096
_TIMED_SHARE, _EVEN_SHARE = 0.15, 0.9


@dataclass(frozen=True)
class Dataset:
    catalogue: Catalogue
    user_ids: list[str]
    profiles: Ints  # [users, MAX_ATTRIBUTES]
    starts: Ints  # [users + 1]: where each user's events begin
    # A value for each event:
    users: Ints
    items: Ints
    events: Array  # of `EVENT`
    order: Ints  # its rank in the whole log, by time and arrival
    arrivals: Ints  # its row in the log

    @classmethod
    def of(cls, log: Log) -> Dataset:
        catalogue = Catalogue.of(log)
        vocabulary = catalogue.vocabulary
        indices = pl.DataFrame({"item_id": vocabulary.names.items}).with_row_index("item", offset=1)
        events = (
            log.events.with_row_index("arrival")
            .sort("timestamp", maintain_order=True)
            .with_row_index("order")
            .join(indices, on="item_id")
            .sort("user_id", "order")
        )
        runs = events["user_id"].rle().struct.unnest()
        attributes = {user.user_id: user.attributes for user in log.users}
        profiles = np.zeros((len(runs), f.MAX_ATTRIBUTES), np.int32)
        for user, user_id in enumerate(runs["value"]):
            if user_id in attributes:
                profiles[user] = vocabulary.profile(attributes[user_id])
        records = np.zeros(len(events), f.EVENT)
        records["time"], records["type"] = events["timestamp"], events["type"]
        records["watch_ms"] = events["watch_ms"].fill_null(f.NOT_WATCHED)
        lengths = runs["len"].to_numpy().astype(np.int64)
        return cls(
            catalogue,
            runs["value"].to_list(),
            profiles,
            np.concatenate([[0], np.cumsum(lengths)]),
            np.repeat(np.arange(len(runs), dtype=np.int32), lengths),
            events["item"].to_numpy().astype(np.int32),
            records,
            events["order"].to_numpy().astype(np.int64),
            events["arrival"].to_numpy().astype(np.int64),
        )

    @property
    def user_count(self) -> int:
        return len(self.profiles)

    @property
    def item_count(self) -> int:
        """With the unknown item."""
        return len(self.catalogue.vocabulary)

    @cached_property
    def types(self) -> Ints:
        return self.events["type"].astype(np.int64)

    @cached_property
    def times(self) -> Ints:
        return self.events["time"].copy()

    @cached_property
    def token_events(self) -> Ints:
        """For each token, its event."""
        return np.flatnonzero(self.types != f.IMPRESSION)

    @cached_property
    def token_starts(self) -> Ints:
        return np.searchsorted(self.token_events, self.starts)

    @cached_property
    def token_users(self) -> Ints:
        return self.users[self.token_events]

    @cached_property
    def tokens(self) -> Ints:
        """[tokens, columns], made by the code that serving uses."""
        tokens = np.empty((len(self.token_events), f.TOKEN_COLUMNS), np.int32)
        for first in range(0, self.user_count, _USERS_AT_ONCE):
            users = np.arange(first, min(self.user_count, first + _USERS_AT_ONCE))
            states = self.empty_states(users)
            absorb(states, self.starts[users], self.starts[users + 1], self.items, self.events)
            own = np.arange(self.token_starts[first], self.token_starts[users[-1] + 1])
            shifts = states.column("start") - self.token_starts[users]
            made = states.tokens[own + np.repeat(shifts, states.lengths)]
            tokens[own] = np.column_stack([made["item"], made["features"]])
        return tokens

    def successors(self, take_ups: Ints) -> tuple[Ints, Floats]:
        """Counts the transitions between these tokens' items."""
        items = self.tokens[take_ups, f.TOKEN_ITEM]
        return count_successors(items, self.token_users[take_ups], self.item_count)

    def cuts_after(self, earlier: Flags) -> Ints:
        """For each user, the first event that is not among the `earlier` ones."""
        cuts: Ints = self.starts[:-1] + np.bincount(self.users[earlier], minlength=self.user_count)
        return cuts

    def cuts_after_last(self, marked: Flags) -> Ints:
        """For each user, the event after their last marked one."""
        cuts = self.starts[:-1].copy()
        events = np.flatnonzero(marked)
        np.maximum.at(cuts, self.users[events], events + 1)
        return cuts

    def empty_states(self, users: Ints) -> States:
        """Returns a state for each user, with room for all their events."""
        return States.empty(self.starts[users + 1] - self.starts[users], self.item_count)

    @cached_property
    def run_starts(self) -> Flags:
        """Which tokens have another item than the one before."""
        items, users = self.items[self.token_events], self.token_users
        changes: Flags = (np.diff(items, prepend=-1) != 0) | (np.diff(users, prepend=-1) != 0)
        return changes

    @cached_property
    def repeat_share(self) -> float:
        """The share of clicks and plays that return to an item after another item or a pause."""
        events = self.token_events
        tokens = pl.DataFrame(
            {
                "user": self.token_users,
                "item": self.items[events],
                "type": self.types[events],
                "time": self.times[events],
                "run": np.cumsum(self.run_starts),
            }
        )
        since = pl.col("time", "run").diff().over("user", "item", "type")
        returns = (pl.col("run") > 0) | (pl.col("time") > _SESSION_GAP_MS)
        taken = tokens.filter(pl.col("type") <= f.PLAY).select(since)
        return float(taken.select(returns.sum()).item()) / max(1, len(taken))

    @property
    def exclude_seen(self) -> bool:
        """Whether repeats are so rare that only the user's own past should offer them."""
        return self.repeat_share < _REPEATS_MATTER_ABOVE

    @cached_property
    def take_ups(self) -> Ints:
        """The tokens at which a user moves on to an item: what the model learns to predict."""
        events = self.token_events
        opens = self.run_starts & (self.types[events] != f.DISLIKE)
        if self.exclude_seen:
            pairs = self.token_users.astype(np.int64) * self.item_count + self.items[events]
            opens &= pl.Series(pairs).is_first_distinct().to_numpy()
        return np.flatnonzero(opens)

    @cached_property
    def moves(self) -> Ints:
        """The tokens at which a user goes from one item to another: what lists are judged on."""
        opens = self.run_starts & (self.types[self.token_events] != f.DISLIKE)
        opens[self.token_starts[:-1][np.diff(self.token_starts) > 0]] = False
        return np.flatnonzero(opens)

    @cached_property
    def stays(self) -> Ints:
        """The tokens at which a user does again what opened their visit to the current item."""
        types, places = self.types[self.token_events], np.arange(len(self.token_events))
        openers = np.maximum.accumulate(np.where(self.run_starts, places, 0))
        return np.flatnonzero(~self.run_starts & (types == types[openers]) & (types <= f.PLAY))

    @cached_property
    def is_chronological(self) -> bool:
        """Whether the times tell how users' events interleave.

        Made-up times go in even steps, and put users one after another or start them all at once.
        """
        timed = np.flatnonzero(self.times > 0)
        if len(timed) <= _TIMED_SHARE * len(self.times):
            return False
        is_first = np.diff(self.users[timed], prepend=-1) != 0
        gaps, first_times = (
            np.diff(self.times[timed], prepend=0)[~is_first],
            self.times[timed[is_first]],
        )
        if len(gaps) and np.mean(gaps == np.median(gaps)) < _EVEN_SHARE:
            return True
        changes = np.count_nonzero(np.diff(self.users[timed[np.argsort(self.order[timed])]]))
        return bool(changes >= len(first_times) and np.ptp(first_times) > 0)

    @cached_property
    def is_predictable(self) -> Flags:
        """For each token."""
        return np.bincount(self.predictable, minlength=len(self.token_events)) > 0

    @cached_property
    def predictable(self) -> Ints:
        """The take-ups that have a token before them."""
        return self.take_ups[self.take_ups > self.token_starts[self.token_users[self.take_ups]]]
