import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from engine.arrays import Flags, Floats, Ints
from engine.history.history import History
from engine.history.interactions import Interactions
from engine.history.situations import Situations
from engine.history.state_cache import StateCache
from engine.history.states import States
from engine.history.token_coding import TokenCoding
from engine.history.tokens import latest_tokens
from engine.rules.catalogue import LiveCatalogue
from engine.rules.list_rules import ListRules
from engine.rules.permits import Permits
from engine.rules.policy import Ask, Blend, Policy
from engine.rules.repulsion import repulsion
from engine.runtime.backend import Ranked, RankInputs
from engine.runtime.bundle import Bundle
from engine.runtime.choice import CPU, BackendChoice, open_backend
from engine.search import live_counts
from engine.search.search import Found, Search
from engine.serving.columns import Columns
from engine.serving.model_items import ModelItems
from engine.serving.model_rules import ModelRules
from engine.serving.wire import Heads

_PADDING = 16  # tokens by which users who are encoded together may differ
_NO_POLICY = Policy()


class Users(NamedTuple):
    """A batch as the model sees it."""

    states: States
    vectors: Floats

    def of(self, users: Ints | slice) -> Users:
        return Users(self.states.of(users), self.vectors[users])


class ServedModel:
    """One version, checked and ready to serve."""

    def __init__(
        self,
        version: str,
        bundle: Bundle,
        cache_bytes: int,
        policy: Policy = _NO_POLICY,
        choice: BackendChoice = CPU,
    ) -> None:
        """The policy is for the callers that give none."""
        self.version, self.vocabulary = version, bundle.vocabulary
        self.config, self.facts = config, facts = bundle.manifest.config, bundle.manifest.facts
        self.layout = layout = bundle.manifest.layout
        self._columns, self.heads = Columns(layout), Heads(layout.tasks, facts.tasks)
        self.items, self._policy, self._applied = ModelItems(bundle), policy, 0
        self.rules = ModelRules(self.items, bundle.tables.bought_again, facts.exclude_seen)
        self.exclude_seen = self.rules.keeps_seen_out(policy.exclude_seen)
        self.backend, self.passed_over = open_backend(choice, bundle, self.items.tables)
        self.coding = TokenCoding(layout, self.items.durations_ms)
        situations = Situations(layout.situations, self.vocabulary.names.situations)
        self.cache = StateCache(self.items.numbers, cache_bytes, self.coding, situations)
        capacity = self.items.numbers.capacity
        self.live_counts = live_counts.LiveCounts.empty(capacity) if facts.live_counts else None
        self.search = Search(
            self.items.search_tables,
            bundle.index,
            config,
            self.vocabulary.names,
            layout,
            facts.sources,
            self.live_counts,
            self.backend.top_items,
        )

    def count(self, interactions: Interactions) -> None:
        """Adds to the live counts, if the model reads any. Adding an event again does no harm."""
        if self.live_counts and interactions.item_ids:
            user_ids, item_ids, timestamps = interactions
            users = np.fromiter(map(zlib.crc32, map(str.encode, user_ids)), np.int64, len(user_ids))
            items = self.items.numbers.assign(item_ids)
            live_counts.count(self.live_counts, users, items, timestamps)

    def live_users(self, item_id: str) -> dict[str, float] | None:
        """Returns the item's faded count of users, by the count's half-life."""
        if not self.live_counts:
            return None
        return live_counts.faded_users(self.live_counts, self.items.numbers.find([item_id])[0])

    def trained_interactions(self, item_id: str) -> int:
        (item,) = self.vocabulary.items([item_id])
        return round(math.expm1(self.items.search_tables.support[item])) if item else 0

    def unexplored(self, items: Ints) -> Flags:
        """Returns whether each item is on offer, and nobody is known to have taken it."""
        is_new: Flags = self.items.is_new[items]
        if self.live_counts and self.items.has_new_items:
            is_new &= self.live_counts.counts[items, live_counts.DAY] == 0
        return is_new

    def apply_catalogue(self, catalogue: LiveCatalogue) -> None:
        latest = catalogue.changes
        changes, self._applied = catalogue.changed_since(self._applied), latest
        items = self.items.numbers.assign([item_id for item_id, _ in changes])
        entries = [entry for _, entry in changes]
        self.rules.apply(catalogue, items, entries)
        if self.items.apply(catalogue, items, entries):
            self.backend.refresh_items(self.items.trained)

    def permits(self, histories: Sequence[History], ask: Ask) -> Permits:
        """Returns what these users may be shown, for a caller that drives the search itself."""
        return self.rules.scope(histories, ListRules(ask, self._policy), {}).permits

    def users(self, histories: Sequence[History]) -> Users:
        """Encodes some distinct users. The result holds until the next call."""
        return self.encode(self.cache.update(histories))

    def encode(self, states: States) -> Users:
        """A user without a token gets a vector of zeros."""
        lengths, model = states.lengths, self.config.model
        if model.shortest_input == model.reach() and lengths.all():
            return Users(states, self._vectors(states, model.reach()))
        vectors = np.zeros((states.users, model.width), np.float32)
        for users, tokens in self._of_like_length(lengths):
            vectors[users] = self._vectors(states.of(users), tokens)
        return Users(states, vectors)

    def rank(self, users: Users, found: Found) -> Ranked:
        """Runs the ESU and the heads."""
        counts, profiles = self._columns.counts(users.states.counts), users.states.column("profile")
        if fields := len(self.layout.situations):
            profiles = np.hstack([profiles, users.states.column("situation")[:, :fields]])
        rows, match_rows = map(self.items.row_of.take, (found.candidates, found.match_items))
        described = (
            found.match_contexts,
            found.match_similarities,
            self._columns.signals(found.signals),
        )
        inputs = RankInputs(users.vectors, counts, profiles, rows, match_rows, *described)
        return self.backend.rank(inputs)

    def blended(self, states: States, candidates: Ints, scores: Floats, blend: Blend) -> Floats:
        """Returns the log of each candidate's `score`."""
        items, logs = self.items, blend.logs(scores, self.heads.columns)
        if states.column("after_negative").any():
            vectors = items.tables.item_vectors
            logs += repulsion(states, items.row_of[candidates], items.row_of, vectors, items.centre)
        return logs

    def _vectors(self, states: States, count: int) -> Floats:
        columns = self._columns.token_features, len(self.layout.situations)
        return self.backend.encode(*latest_tokens(states, count, self.items.input_items, *columns))

    def _of_like_length(self, lengths: Ints) -> Iterator[tuple[Ints, int]]:
        """Yields groups of users, each with the number of tokens to encode."""
        model = self.config.model
        needed = np.clip(lengths, model.shortest_input, model.reach())
        left = np.flatnonzero(lengths)
        while len(left):
            longest = int(needed[left].max())
            is_alike = needed[left] >= longest - _PADDING
            yield left[is_alike], longest
            left = left[~is_alike]
