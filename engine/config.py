"""What `train --set` can change. A bundle keeps the whole of it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from engine.arrays import power_of_two
from schemas.errors import StreamrecError

Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Weight = Annotated[float, Meta(ge=0, le=1000)]

Attention = Literal["inputs", "sliding", "full", "anchors", "block_sparse", "lsh", "performer"]

MIXED_PREDECESSORS = 3  # of each input vector, under `inputs` attention
_LONGEST_DENSE_WINDOW = 1024  # `inputs` and `sliding` have a term for each pair of tokens


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ModelConfig(Section, frozen=True):
    width: Annotated[int, Meta(ge=8, le=1024)] = 64
    layers: Annotated[int, Meta(ge=1, le=24)] = 2
    heads: Count = 2
    window: Annotated[int, Meta(ge=2, le=16_384)] = 64
    attention: Attention = "inputs"
    positions: Literal["rotary", "sinusoidal", "learned"] = "rotary"
    feed_forward: Literal["swiglu", "relu", "experts"] = "swiglu"
    norm: Literal["layer", "rms"] = "layer"
    norm_position: Literal["pre", "post"] = "pre"
    objective: Literal["causal", "masked"] = "causal"
    block: Annotated[int, Meta(ge=2, le=1024)] = 16  # tokens, for the sparse kinds of attention
    anchors: Annotated[int, Meta(ge=1, le=256)] = 8
    buckets: Annotated[int, Meta(ge=2, le=256, multiple_of=2)] = 4
    features: Annotated[int, Meta(ge=4, le=1024)] = 32  # the Performer's
    experts: Annotated[int, Meta(ge=3, le=64)] = 4

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise ValueError("model.width must be a multiple of twice model.heads")
        if self.objective == "masked" and self.attention not in ("sliding", "full"):
            raise ValueError(
                f"model.attention={self.attention} only looks back, and model.objective=masked "
                "must look both ways: use sliding or full"
            )
        if self.attention == "inputs" and self.positions != "rotary":
            raise ValueError(
                "model.attention=inputs learns its own distances, so "
                f"model.positions={self.positions} needs another, such as sliding"
            )
        if self.attention in ("inputs", "sliding") and self.window > _LONGEST_DENSE_WINDOW:
            raise ValueError(
                f"a model.window over {_LONGEST_DENSE_WINDOW} needs another model.attention, "
                "such as block_sparse"
            )

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def period(self) -> int:
        """Rotary angles repeat after this many positions."""
        return max(4096, power_of_two(16 * self.window if self.is_sliding else self.window))

    @property
    def decay(self) -> float:
        """How fast the Performer forgets, per token."""
        return 4 / self.window

    @property
    def is_sliding(self) -> bool:
        """Whether each layer sees one window further back than the layer below it."""
        is_relative = self.positions == "rotary" and self.objective == "causal"
        return is_relative and self.attention in ("sliding", "performer")

    def reach(self, layers: int | None = None) -> int:
        """How many of the latest tokens decide the output of so many layers, by default all."""
        if self.attention == "inputs":
            return self.window + MIXED_PREDECESSORS
        if not self.is_sliding:
            return self.window - (self.objective == "masked")
        if self.attention == "performer":
            return (self.layers + 2) * self.window  # by when all is forgotten, to a thousandth
        return (self.layers if layers is None else layers) * (self.window - 1) + 1

    @property
    def shortest_input(self) -> int:
        """The fewest tokens that the encoder's graph takes. Fewer are padded."""
        return self.reach() if self.attention == "inputs" else 1


class RetrievalConfig(Section, frozen=True):
    candidates: Annotated[int, Meta(ge=1, le=1000)] = 40
    # With a number, so many come from counted transitions, and the others from the encoder.
    counted: Annotated[int, Meta(ge=0)] | None = None
    live_counts: bool = True
    exact_up_to: Annotated[int, Meta(ge=0)] = 20_000

    def uses_index(self, items: int) -> bool:
        return items > self.exact_up_to


class GsuConfig(Section, frozen=True):
    method: Literal["hnsw", "exact", "lsh", "category", "recent", "none"] = "hnsw"
    neighbours: Annotated[int, Meta(ge=1, le=1024)] = 128
    events: Annotated[int, Meta(ge=1, le=64)] = 8


class RankerConfig(Section, frozen=True):
    width: Annotated[int, Meta(ge=4, le=256)] = 32
    heads: Annotated[int, Meta(ge=1, le=8)] = 2
    layers: Annotated[int, Meta(ge=1, le=2)] = 2
    max_epochs: Count = 8
    max_examples: Count = 60_000


class TextConfig(Section, frozen=True):
    enabled: bool = True
    model: str | None = None  # a sentence-embedding model's folder, or its name on the hub


class LossWeights(Section, frozen=True):
    next: Weight = 1.0
    click: Weight = 1.0
    play: Weight = 1.0
    favourite: Weight = 1.0
    watch_ms: Weight = 0.3
    other: Weight = 1.0  # of each further positive type

    def of(self, task: str) -> float:
        return float(getattr(self, task) if task in self.__struct_fields__ else self.other)


class ScheduledSampling(Section, frozen=True):
    rate: Annotated[float, Meta(ge=0, le=1)] = 0.02
    schedule: Literal["linear", "inverse_sigmoid", "last_epochs"] = "linear"
    top: Annotated[int, Meta(ge=0, le=100)] = 0  # only the likeliest so many items; 0 is all
    soft: bool = False  # their weighted mean, in place of a draw

    def __post_init__(self) -> None:
        if self.soft and not self.top:
            raise ValueError("scheduled_sampling.soft needs scheduled_sampling.top, such as 8")


class TrainingConfig(Section, frozen=True):
    """What is None is chosen from the data."""

    max_epochs: Count = 30
    max_tokens: Count = 12_000_000
    batch_tokens: Annotated[int, Meta(ge=64)] | None = None
    accumulation: Count = 1
    checkpointing: bool = False
    parallel: Literal["ddp", "fsdp"] = "ddp"  # under torchrun
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    dropout: Share | None = None
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 0.006
    weight_decay: Annotated[float, Meta(ge=0, le=10)] | None = None
    lookahead: Share | None = None
    full_softmax_up_to: Annotated[int, Meta(ge=0)] = 4_000
    negatives: Count = 1024
    attribution_minutes: Annotated[float, Meta(gt=0, le=1e6)] = 30.0
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0

    @property
    def attribution_ms(self) -> int:
        return round(self.attribution_minutes * 60_000)

    def epochs_for(self, tokens: int) -> int:
        return max(1, min(self.max_epochs, round(self.max_tokens / tokens)))


class FinalFit(Section, frozen=True):
    share: Annotated[float, Meta(ge=0, le=1)] | None = None  # of the epochs before it
    rate: Annotated[float, Meta(ge=0, le=1)] | None = None  # of the learning rate


class WarmStart(Section, frozen=True):
    epochs: Count = 2
    rate: Annotated[float, Meta(gt=0, le=1)] = 0.3  # of the learning rate
    replay: Annotated[float, Meta(ge=0, le=100)] = 1.0  # old tokens for each new one
    ranker_examples: Annotated[int, Meta(ge=0)] = 10_000


class Config(Section, frozen=True):
    model: ModelConfig = ModelConfig()
    retrieval: RetrievalConfig = RetrievalConfig()
    gsu: GsuConfig = GsuConfig()
    ranker: RankerConfig = RankerConfig()
    text: TextConfig = TextConfig()
    loss: LossWeights = LossWeights()
    training: TrainingConfig = TrainingConfig()
    scheduled_sampling: ScheduledSampling = ScheduledSampling()
    final_fit: FinalFit = FinalFit()
    warm_start: WarmStart = WarmStart()


PRESETS = {
    "quick": Config(
        ranker=RankerConfig(max_epochs=4, max_examples=30_000),
        training=TrainingConfig(max_epochs=12, max_tokens=4_000_000),
    ),
    "default": Config(),
    "best": Config(
        model=ModelConfig(layers=4, window=128),
        training=TrainingConfig(max_epochs=40, max_tokens=36_000_000),
    ),
}


def configure(base: str | Config, overrides: Mapping[str, Any]) -> Config:
    """A preset or a config, with some of its `section.key` values replaced."""
    sections = msgspec.to_builtins(PRESETS[base] if isinstance(base, str) else base)
    for key, value in overrides.items():
        section, _, name = key.partition(".")
        if name not in sections.get(section, {}):
            known = ", ".join(f"{part}.{name}" for part in sections for name in sections[part])
            raise StreamrecError(f"unknown training key {key!r}; the keys are {known}")
        sections[section][name] = value
    model = sections["model"]
    needs_self_attention = model["positions"] != "rotary" or model["objective"] != "causal"
    if needs_self_attention and model["attention"] == "inputs":
        model["attention"] = overrides.get("model.attention", "sliding")
    try:
        return msgspec.convert(sections, Config, strict=False)
    except msgspec.ValidationError as error:
        raise StreamrecError(f"bad training setting: {error}") from None
