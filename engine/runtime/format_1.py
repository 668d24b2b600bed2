"""How a bundle of the first format is read. Its graph for a cached step is no longer used."""

import numpy as np
from msgspec.structs import replace

from engine.arrays import Array
from engine.config import Config
from engine.features import Layout

ENCODE_GRAPH = "prefill.onnx"  # it reads `item_vectors`, and has a second output for the cache
_DEFAULT_COUNTED = 8

LAYOUT = Layout(
    token_features={"types": 4, "gaps": 32},
    counts=(
        "click",
        "play",
        "favourite",
        "dislike",
        "impression",
        "shown click",
        "shown play",
        "shown favourite",
        "interactions",
        "watches",
        "log watch seconds",
    ),
    signals=(
        "gsu.repeats",
        "gsu.matches",
        "gsu.best",
        "gsu.total",
        "gsu.recent",
        "transitions.next after latest",
        "transitions.near latest",
        "transitions.next after previous",
        "transitions.near previous",
        "transitions.next after earlier",
        "transitions.near earlier",
        "transitions.sources",
        "content.lift",
        "content.best",
        "content.recent",
        "content.latest",
    ),
)


def upgraded_probes(probes: dict[str, Array]) -> dict[str, Array]:
    """Drops the last token, which was for the step."""
    earlier = {name: probes[name][:, :-1].copy() for name in ("tokens", "positions")}
    return probes | earlier | {"vectors": probes["prefilled_vectors"]}


def upgraded_tables(arrays: dict[str, Array]) -> dict[str, Array]:
    """No source of such a model reads a label's items, and all its items count as trained."""
    items = len(arrays["item_vectors"])
    return arrays | {
        "text_vectors": np.zeros((items, 0), np.int8),
        "text_neighbours": np.zeros((items, 0), np.int32),
        "text_similarities": np.zeros((items, 0), np.uint8),
        "text_profiles": arrays["label_profiles"][:0],
        "text_weights": np.zeros(0, np.float32),
        "text_digests": np.zeros(items, np.uint32),
        "label_items": np.zeros((len(arrays["label_shares"]), 1), np.int32),
        "recent_support": np.ones(items, np.float32),
        "support": np.ones(items, np.float32),
        "durations_ms": np.zeros(items, np.int32),
        "bought_again": np.zeros(1, np.bool_),
    }


def upgraded_config(config: Config) -> Config:
    return replace(config, ranker=replace(config.ranker, layers=1))


def upgraded_request(requested: Config) -> Config:
    """A trainer that inherits the old defaults goes on with today's encoder and sources."""
    model, retrieval = requested.model, requested.retrieval
    if model.attention == "sliding" and model.is_sliding:
        model = replace(model, attention="inputs")
    if retrieval.counted == _DEFAULT_COUNTED:
        retrieval = replace(retrieval, counted=None)
    return replace(requested, model=model, retrieval=retrieval)
