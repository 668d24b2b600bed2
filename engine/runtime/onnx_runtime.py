from collections.abc import Mapping

import onnxruntime

from engine.arrays import Array, Floats, Ints
from engine.runtime.backend import Ranked, RankInputs, joined
from engine.runtime.bundle import Bundle
from engine.runtime.signatures import OUTPUTS
from engine.runtime.tables import RankTables

# For one run, so that its activations stay in the processor's cache.
_INPUT_TOKENS, _SELF_ATTENTION_TOKENS, _CANDIDATES = 4400, 512, 1300


class OnnxRuntimeBackend:
    """The CPU back end. The tables are graph inputs, which are never copied."""

    name = "onnxruntime"
    users_at_once = 128
    top_items = None

    def __init__(self, bundle: Bundle, tables: RankTables) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # Shapes differ from run to run, and a plan would be kept for each.
        options.enable_mem_pattern = False
        self._sessions = {
            name: onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
            for name, graph in bundle.graphs.items()
        }
        available = tables._asdict() | {"input_vectors": bundle.input_vectors}
        self._tables = {
            name: {
                each.name: available[each.name]
                for each in session.get_inputs()
                if each.name in available
            }
            for name, session in self._sessions.items()
        }
        is_light = bundle.manifest.config.model.attention == "inputs"
        self._tokens_at_once = _INPUT_TOKENS if is_light else _SELF_ATTENTION_TOKENS

    def encode(self, tokens: Ints, positions: Ints) -> Floats:
        batch = {"tokens": tokens, "positions": positions}
        return self._run("encode", batch, self._tokens_at_once // tokens.shape[1])[0]

    def rank(self, inputs: RankInputs) -> Ranked:
        users = _CANDIDATES // inputs.candidates.shape[1]
        return Ranked(*self._run("rank", inputs._asdict(), users))

    def refresh_items(self, start: int) -> None:
        """Each run reads the tables where they are."""

    def _run(self, graph: str, batch: Mapping[str, Array], users: int) -> list[Array]:
        """Runs a graph for so many users at a time."""
        session, tables, size = self._sessions[graph], self._tables[graph], max(1, users)
        pieces: list[list[Array]] = []
        for start in range(0, len(next(iter(batch.values()))), size):
            own = {name: array[start : start + size] for name, array in batch.items()}
            pieces.append(session.run(OUTPUTS[graph], own | tables))
        return joined(pieces)
