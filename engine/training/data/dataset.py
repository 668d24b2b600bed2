"""A log as arrays, sorted by user, then time, then arrival."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import polars as pl

from engine import features as f
from engine.arrays import Array, Flags, Floats, Ints
from engine.history.amounts import NO_DURATION, amount_levels
from engine.history.situations import Situations
from engine.history.states import States
from engine.history.token_coding import TokenCoding
from engine.log import Log
from engine.search.successor_counts import count_successors
from engine.training.data import event_kinds
from engine.training.data.catalogue import Catalogue
from engine.training.data.texts import Texts
from engine.vocabulary import Names

_SESSION_GAP_MS = 30 * 60 * 1000
_REPEATS_MATTER_ABOVE = 0.05
_USERS_AT_ONCE = 4096
_TIMED_SHARE, _EVEN_SHARE = 0.15, 0.9


def _distinct(events: pl.DataFrame, *columns: str) -> tuple[list[Any], Ints]:
    """Returns the distinct rows of some columns, and each event's place among them."""
    distinct = events.select(columns).unique(maintain_order=True)
    places = events.select(columns).join(
        distinct.with_row_index(), columns, how="left", nulls_equal=True, maintain_order="left"
    )
    return distinct.rows(), places["index"].to_numpy().astype(np.min_scalar_type(len(distinct)))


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
    kind_of: Ints  # its row in `kinds`
    context_of: Ints  # its row in `contexts`

    kinds: list[event_kinds.Kind]  # all that the log has
    frequent_kinds: list[event_kinds.Kind]
    contexts: list[dict[str, str] | None]
    texts: Texts
    given: tuple[f.Layout, list[tuple[str, str]]] | None = None  # see `with_layout`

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
        durations_ms = events["duration_ms"].fill_null(NO_DURATION).to_numpy()
        values = events["value"].to_numpy()
        records["amount"] = amount_levels(records["watch_ms"], durations_ms, values)
        kinds, kind_of = _distinct(events, "type", "name")
        contexts, context_of = _distinct(events, "context")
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
            kind_of,
            context_of,
            kinds,
            event_kinds.frequent_kinds(events),
            [msgspec.json.decode(text) if text else None for (text,) in contexts],
            Texts.none(len(vocabulary)),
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
    def is_positive(self) -> Flags:
        flags: Flags = f.IS_POSITIVE[self.events["type"]]
        return flags

    def with_layout(self, layout: f.Layout, names: Names) -> Dataset:
        """Returns the same events with an earlier model's token types, tasks and situations."""
        return replace(self, given=(layout, names.situations))

    @cached_property
    def names(self) -> Names:
        if self.given:
            return msgspec.structs.replace(
                self.catalogue.vocabulary.names, situations=self.given[1]
            )
        tokens = self.token_events
        values = event_kinds.context_values(
            self.contexts, self.context_of[tokens], self.token_users
        )
        values += event_kinds.clock_values(self.times) if self.is_chronological else []
        return msgspec.structs.replace(self.catalogue.vocabulary.names, situations=values)

    @cached_property
    def layout(self) -> f.Layout:
        if self.given:
            return self.given[0]
        return event_kinds.layout_for(self.frequent_kinds, self.names.situations)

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
        """[tokens, columns], made by the code that serving uses. Rejected items are not hidden."""
        first_situation = self.layout.first_situation_column
        tokens = np.empty((len(self.token_events), 1 + len(self.layout.token_limits)), np.int32)
        for first in range(0, self.user_count, _USERS_AT_ONCE):
            users = np.arange(first, min(self.user_count, first + _USERS_AT_ONCE))
            states = self.empty_states(users)
            self.absorb(states, self.starts[users], self.starts[users + 1])
            own = np.arange(self.token_starts[first], self.token_starts[users[-1] + 1])
            shifts = states.column("start") - self.token_starts[users]
            made = states.tokens[own + np.repeat(shifts, states.lengths)]
            tokens[own, :first_situation] = np.column_stack([made["item"], made["features"]])
        situations = Situations(self.layout.situations, self.names.situations)
        rows = situations.of_contexts(self.contexts)[self.context_of[self.token_events]]
        tokens[:, first_situation:] = situations.with_times(rows, self.times[self.token_events])
        return tokens

    def inputs(self, tokens: Ints, latest: Ints | None = None) -> Ints:
        """Returns tokens as the encoder sees them, without the items that were rejected.

        A later token can reject an earlier one, but only if it is no later than `latest`.
        """
        inputs: Ints = self.tokens[tokens]
        is_hidden = self._rejected_at[tokens] <= (tokens if latest is None else latest)
        inputs[is_hidden, f.TOKEN_ITEM] = f.UNKNOWN
        return inputs

    @cached_property
    def _rejected_at(self) -> Ints:
        """For each token, the first that rejects it, or one past all."""
        events, never = self.token_events, len(self.token_events)
        types, token = self.types[events], pl.int_range(never)
        if not f.IS_NEGATIVE[types].any():
            return np.broadcast_to(never, never)
        visits = {"user": self.token_users, "item": self.items[events]}
        frame = pl.DataFrame(visits | {"run": np.cumsum(self.run_starts)}).with_columns(
            negative=pl.when(pl.Series(f.IS_NEGATIVE[types])).then(token),
            dislike=pl.when(pl.Series(types == f.DISLIKE)).then(token),
        )
        first = pl.min_horizontal(
            pl.col("negative").backward_fill().over("run"),
            pl.col("dislike").backward_fill().over("user", "item"),
        )
        return frame.select(first.fill_null(never)).to_series().to_numpy()

    def absorb(self, states: States, starts: Ints, ends: Ints) -> None:
        """Appends to each state its own range of the events."""
        self._coding.absorb(states, starts, ends, self.items, self.events, self._token_types)

    @cached_property
    def _coding(self) -> TokenCoding:
        return TokenCoding(self.layout, self.catalogue.durations_ms.astype(np.int32))

    @cached_property
    def _token_types(self) -> Ints:
        types = np.array([self._coding.token_type(*kind) for kind in self.kinds], np.uint8)
        return types[self.kind_of]

    def profiles_before(self, events: Ints) -> Ints:
        """Returns the user's attributes and situation, as the ranker has them before each event."""
        users, latest = self.users[events], np.searchsorted(self.token_events, events) - 1
        situations = self.tokens[latest, self.layout.first_situation_column :]
        has_started = latest >= self.token_starts[users]
        return np.hstack([self.profiles[users], situations * has_started[:, None]])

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
        """The share of positive events, but for favourites, that return to an item."""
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
        is_repeatable = self.is_positive[events] & (self.types[events] != f.FAVOURITE)
        taken = tokens.filter(is_repeatable).select(since)
        return float(taken.select(returns.sum()).item()) / max(1, len(taken))

    @property
    def exclude_seen(self) -> bool:
        """Whether repeats are so rare that only the user's own past should offer them."""
        return self.repeat_share < _REPEATS_MATTER_ABOVE

    @cached_property
    def take_ups(self) -> Ints:
        """The tokens at which a user moves on to an item: what the model learns to predict."""
        events = self.token_events
        opens = self.run_starts & self.is_positive[events]
        if self.exclude_seen:
            pairs = self.token_users.astype(np.int64) * self.item_count + self.items[events]
            opens &= pl.Series(pairs).is_first_distinct().to_numpy()
        return np.flatnonzero(opens)

    @cached_property
    def visits(self) -> Ints:
        """The positive tokens that open a visit to an item, a user's first and repeats included."""
        return np.flatnonzero(self.run_starts & self.is_positive[self.token_events])

    @cached_property
    def moves(self) -> Ints:
        """The tokens at which a user goes from one item to another: what lists are judged on."""
        opens = self.run_starts & self.is_positive[self.token_events]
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
