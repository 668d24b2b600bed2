"""How a bundle of the first format is read. Its graph for a cached step is no longer used."""

from msgspec.structs import replace

from engine.arrays import Array
from engine.config import Config
from engine.features import Layout

ENCODE_GRAPH = "prefill.onnx"  # it reads `item_vectors`, and has a second output for the cache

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


def upgraded_request(requested: Config) -> Config:
    """A trainer that inherits the old default encoder goes on with today's, which is far faster."""
    model = requested.model
    if model.attention == "sliding" and model.is_sliding:
        return replace(requested, model=replace(model, attention="inputs"))
    return requested
