from collections.abc import Sequence

from engine.history.history import History
from engine.history.state_cache import EncodingCache, Users, slots_within
from engine.history.states import counts_of
from engine.rules.catalogue import LiveCatalogue
from engine.runtime.backend import Ranked, RankInputs
from engine.runtime.bundle import Bundle
from engine.runtime.choice import CPU, BackendChoice, open_backend
from engine.search.search import Found, Search
from engine.serving.model_items import ModelItems


class ServedModel:
    """One version, checked and ready to serve, with all that is cached for it."""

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
        self.items = ModelItems(bundle.tables, bundle.vocabulary, self.exclude_seen)
        slots = slots_within(cache_bytes, self.config.model)
        self.backend, self.passed_over = open_backend(choice, bundle, self.items.tables, slots)
        self.cache = EncodingCache(self.backend, self.config.model, bundle.vocabulary, cache_bytes)
        self.users_at_once = min(self.backend.users_at_once, self.cache.capacity)
        self.search = Search(
            self.items.search_tables, bundle.index, self.config, self.vocabulary.names
        )

    def follow(self, catalogue: LiveCatalogue) -> None:
        if self.items.follow(catalogue):
            self.backend.refresh_items(self.items.trained)

    def rank(self, users: Users, found: Found) -> Ranked:
        """The ESU and the heads."""
        counts = counts_of(users.addresses)
        return self.backend.rank(RankInputs(users.vectors, counts, users.profiles, *found))

    def warm(self, histories: Sequence[History]) -> None:
        """Encodes users ahead of their next event."""
        for start in range(0, len(histories), self.users_at_once):
            self.cache.update(histories[start : start + self.users_at_once])
        self.cache.hits = self.cache.misses = 0
