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


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ModelConfig(Section, frozen=True):
    width: Annotated[int, Meta(ge=8, le=1024)] = 64
    layers: Annotated[int, Meta(ge=1, le=24)] = 2
    heads: Count = 2
    window: Annotated[int, Meta(ge=2, le=1024)] = 64

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise ValueError("model.width must be a multiple of twice model.heads")

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def period(self) -> int:
        """Rotary angles repeat after this many positions."""
        return max(4096, power_of_two(16 * self.window))

    @property
    def slot_bytes(self) -> int:
        """One user's keys and values in float16."""
        return 2 * self.layers * self.window * self.width * 2

    def cache_shape(self, slots: int) -> tuple[int, ...]:
        return slots, 2 * self.layers, self.heads, self.window, self.head_width

    def reach(self, layers: int | None = None) -> int:
        """How many of the latest tokens decide the output of so many layers, by default all."""
        return (self.layers if layers is None else layers) * (self.window - 1) + 1


class RetrievalConfig(Section, frozen=True):
    candidates: Annotated[int, Meta(ge=1, le=1000)] = 40
    counted: Annotated[int, Meta(ge=0)] = 8
    exact_up_to: Annotated[int, Meta(ge=0)] = 20_000

    def uses_index(self, items: int) -> bool:
        return items > self.exact_up_to


class GsuConfig(Section, frozen=True):
    method: Literal["hnsw", "exact", "recent", "none"] = "hnsw"
    neighbours: Annotated[int, Meta(ge=1, le=1024)] = 128
    events: Annotated[int, Meta(ge=1, le=64)] = 8


class RankerConfig(Section, frozen=True):
    width: Annotated[int, Meta(ge=4, le=256)] = 32
    heads: Annotated[int, Meta(ge=1, le=8)] = 2
    max_epochs: Count = 8
    max_examples: Count = 60_000


class LossWeights(Section, frozen=True):
    next: Weight = 1.0
    click: Weight = 1.0
    play: Weight = 1.0
    favourite: Weight = 1.0
    watch_ms: Weight = 0.3


class ScheduledSampling(Section, frozen=True):
    rate: Annotated[float, Meta(ge=0, le=1)] = 0.02
    schedule: Literal["linear", "inverse_sigmoid"] = "linear"


class TrainingConfig(Section, frozen=True):
    """What is None is chosen from the data."""

    max_epochs: Count = 30
    max_tokens: Count = 12_000_000
    batch_tokens: Annotated[int, Meta(ge=64)] | None = None
    accumulation: Count = 1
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
    try:
        return msgspec.convert(sections, Config, strict=False)
    except msgspec.ValidationError as error:
        raise StreamrecError(f"bad training setting: {error}") from None
