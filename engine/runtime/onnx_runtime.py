import numpy as np
import onnxruntime

from engine.arrays import Array, Floats, Ints
from engine.runtime.backend import Ranked, RankInputs
from engine.runtime.bundle import Bundle
from engine.runtime.tables import RankTables


class OnnxRuntimeBackend:
    """The CPU back end. The cache and the tables are graph inputs, which are never copied."""

    name = "onnxruntime"
    users_at_once = 128
    prefill_tokens = 512  # a run's activations then stay in the processor's cache

    def __init__(self, bundle: Bundle, tables: RankTables, slots: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # Shapes differ from run to run, and a plan would be kept for each.
        options.enable_mem_pattern = False
        self._sessions = {
            graph: onnxruntime.InferenceSession(
                bundle.graphs[graph], options, providers=["CPUExecutionProvider"]
            )
            for graph in bundle.graphs
        }
        self._tables = tables
        config = bundle.manifest.config.model
        self.slots = slots
        # Pages of a zeroed array take no memory until a slot is used.
        self._cache = np.zeros(config.cache_shape(slots), config.cache_dtype)
        self._cache_rows = self._cache.reshape(-1, *self._cache.shape[2:])

    def prefill(self, tokens: Ints, positions: Ints, slots: Ints) -> Floats:
        return self._encode("prefill", tokens, positions, slots, {})

    def step(self, tokens: Ints, positions: Ints, slots: Ints) -> Floats:
        cached: dict[str, Array] = {"slots": slots, "cache": self._cache_rows}
        return self._encode("step", tokens, positions, slots, cached)

    def rank(self, inputs: RankInputs) -> Ranked:
        return Ranked(*self._sessions["rank"].run(None, inputs._asdict() | self._tables._asdict()))

    def copy_slots(self, sources: Ints, targets: Ints) -> None:
        self._cache[targets] = self._cache[sources]

    def refresh_items(self, start: int) -> None:
        """Each run reads the tables where they are."""

    def _encode(
        self, graph: str, tokens: Ints, positions: Ints, slots: Ints, feed: dict[str, Array]
    ) -> Floats:
        feed.update(tokens=tokens, positions=positions, item_vectors=self._tables.item_vectors)
        vectors: Floats
        vectors, entries = self._sessions[graph].run(None, feed)
        places = self._cache.shape[3]
        ring = positions[:, -places:] % places
        self._cache[slots[:, None], :, :, ring] = entries.transpose(0, 3, 1, 2, 4)
        return vectors
