"""No back end serves before it reproduces what PyTorch computed when the bundle was made."""

import numpy as np

from engine.arrays import Array, Floats
from engine.runtime.backend import Backend, RankInputs
from engine.runtime.bundle import BundleError

PROBE_USERS = 3
TOLERANCE = 0.02


def check_probes(backend: Backend, probes: dict[str, Array]) -> None:
    _compare("encode", backend.encode(probes["tokens"], probes["positions"]), probes["vectors"])
    scores = backend.rank(RankInputs(*(probes[name] for name in RankInputs._fields))).scores
    _compare("rank", scores, probes["scores"])


def _compare(graph: str, computed: Floats, expected: Floats) -> None:
    if not np.isfinite(computed).all():
        raise BundleError(f"the bundle's {graph} graph gives NaN or infinity on its probes")
    error = np.max(np.abs(computed - expected) / (1 + np.abs(expected)))
    if not error <= TOLERANCE:
        raise BundleError(f"the bundle's {graph} graph misses its probes by {error:.3g}")
