from collections.abc import Sequence

import numpy as np

from engine.arrays import Floats
from engine.features import CLICK, NOT_WATCHED
from engine.runtime.backend import RankInputs
from engine.runtime.bundle import Bundle
from engine.runtime.onnx_runtime import OnnxRuntimeBackend
from engine.runtime.probes import PROBE_USERS, check_probes
from engine.serving.cache import Encoding, EncodingCache
from engine.serving.history import History
from engine.serving.search import Found, Search

_USERS_AT_ONCE = 64


class ServedModel:
    """One version, checked and ready to serve, with all that is cached for it."""

    def __init__(
        self, version: str, bundle: Bundle, cache_bytes: int, exclude_seen: bool | None = None
    ) -> None:
        self.config = config = bundle.manifest.config
        self.version, self.facts, self.vocabulary = (
            version,
            bundle.manifest.facts,
            bundle.vocabulary,
        )
        self.exclude_seen = self.facts.exclude_seen if exclude_seen is None else exclude_seen
        self.slots = max(PROBE_USERS, cache_bytes // config.model.slot_bytes)
        self.users_at_once = min(_USERS_AT_ONCE, self.slots)
        self._backend = OnnxRuntimeBackend(bundle, self.slots)
        check_probes(self._backend, bundle.probes)
        self.cache = EncodingCache(self._backend, config.model, bundle.vocabulary, cache_bytes)
        self.search = Search(bundle.tables.search, bundle.index, config, self.exclude_seen)
        self._compile_loops()

    def rank(self, encodings: Sequence[Encoding], vectors: Floats, found: Found) -> Floats:
        """The ESU and the heads."""
        counts = np.array([encoding.state.counts for encoding in encodings], np.float32)
        profiles = np.array([encoding.profile for encoding in encodings])
        return self._backend.rank(RankInputs(vectors, counts, profiles, *found))

    def warm(self, histories: Sequence[History]) -> None:
        """Encodes users ahead of their next event."""
        for start in range(0, len(histories), self.users_at_once):
            self.cache.update(histories[start : start + self.users_at_once])
        self.cache.hits = self.cache.misses = 0

    def _compile_loops(self) -> None:
        """numba compiles on first use, which must not be a real user's event."""
        rows = np.array([[CLICK, 0, NOT_WATCHED]], np.int64)
        encodings, vectors = self.cache.update([History("", self.vocabulary.names.items[:1], rows)])
        self.rank(encodings, vectors, self.search.retrieve([encodings[0].state], vectors, 2))
