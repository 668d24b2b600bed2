from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from engine.arrays import Floats, Ints
from engine.history.history import History
from engine.history.state_cache import StateCache
from engine.history.states import States
from engine.history.tokens import latest_tokens
from engine.rules.catalogue import LiveCatalogue
from engine.runtime.backend import Ranked, RankInputs
from engine.runtime.bundle import Bundle
from engine.runtime.choice import CPU, BackendChoice, open_backend
from engine.search.search import Found, Search
from engine.serving.columns import Columns
from engine.serving.model_items import ModelItems

_PADDING = 16  # tokens by which users who are encoded together may differ


class Users(NamedTuple):
    """A batch as the model sees it."""

    states: States
    vectors: Floats


class ServedModel:
    """One version, checked and ready to serve."""

    def __init__(
        self,
        version: str,
        bundle: Bundle,
        cache_bytes: int,
        exclude_seen: bool | None = None,
        choice: BackendChoice = CPU,
    ) -> None:
        self.version, self.vocabulary = version, bundle.vocabulary
        self.config, self.facts = bundle.manifest.config, bundle.manifest.facts
        self.exclude_seen = self.facts.exclude_seen if exclude_seen is None else exclude_seen
        self._columns = Columns(bundle.manifest.layout)
        self.items = ModelItems(bundle.tables, bundle.vocabulary, self.exclude_seen)
        self.backend, self.passed_over = open_backend(choice, bundle, self.items.tables)
        self.cache = StateCache(bundle.vocabulary, cache_bytes)
        tables, names = self.items.search_tables, self.vocabulary.names
        self.search = Search(tables, bundle.index, self.config, names, self.backend.top_items)

    def apply_catalogue(self, catalogue: LiveCatalogue) -> None:
        if self.items.apply_changes(catalogue):
            self.backend.refresh_items(self.items.trained)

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
        signals = self._columns.signals(found.signals)
        return self.backend.rank(RankInputs(users.vectors, counts, profiles, *found[:-1], signals))

    def _vectors(self, states: States, count: int) -> Floats:
        tokens, positions = latest_tokens(states, count)
        return self.backend.encode(self._columns.tokens(tokens), positions)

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
