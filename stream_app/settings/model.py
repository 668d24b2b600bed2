from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr, ValidationInfo, field_validator

from engine.rules.policy import Policy
from schemas.event_types import EventType, EventTypes
from schemas.limits import MAX_LIST_ITEMS, MAX_QUEUE_ITEMS
from stream_app.settings.event_types import DeclaredTypes, Retention, Weights
from stream_app.settings.fields import LowerCase, Section, TopicName, TopicNames
from stream_app.settings.mapping import MappingSettings
from stream_app.settings.sections import KafkaSettings, RepublishSettings, TrainerSettings


class Settings(Section, frozen=True):
    home: Path = Path(".streamrec")
    """Holds the default SQLite file, the bundles, training checkpoints and TensorRT plans."""
    database_url: SecretStr | None = None
    """`postgresql://USER:PASSWORD@HOST/NAME`. Without it, SQLite in the home."""
    database_url_file: Path | None = None
    allow_sqlite: bool = True
    """Turn it off where processes run on several machines."""
    create_tables: bool = True
    """If false, only `migrate` creates them."""
    model_store: SecretStr | None = None
    """A folder, or an fsspec URL whose package is installed. Without it, `models` in the home."""
    model_store_file: Path | None = None
    keep_bundles: int = Field(default=10, ge=1)
    """The newest versions that pruning keeps, beside those in use and the rollback target."""

    brokers: str = "localhost:9092"
    """One or more, with commas."""
    namespace: TopicName = "streamrec"
    """Prefix of the topics, and of the groups `.worker` and `.catalogue`."""
    events_topics: TopicNames = []
    """One or more, in place of `NAMESPACE.events`."""
    items_topic: TopicName | None = None
    """In place of `NAMESPACE.items`."""
    users_topic: TopicName | None = None
    """In place of `NAMESPACE.users`."""
    recommendations_topic: TopicName | None = None
    """In place of `NAMESPACE.recommendations`."""
    dead_letters_topic: TopicName | None = None
    """In place of `NAMESPACE.dead-letters`."""
    create_topics: bool = True
    """Missing topics are made with the broker's default replication."""
    partitions: int = Field(default=6, ge=1, le=10_000)
    """Of the topics that it makes. This bounds the number of workers."""
    start_from: str = "earliest"
    """Where a new group starts reading events: `earliest`, `latest` or a time."""
    batch_size: int = Field(default=2048, ge=1, le=20_000)
    """The most records in a batch."""
    fetch_wait_ms: int = Field(default=50, ge=1, le=5000)
    """How long the broker may hold an empty fetch."""
    schema_registry_url: SecretStr | None = None
    """Turns Avro on. It may hold `USER:PASSWORD@`."""
    schema_registry_url_file: Path | None = None

    http_host: str = "127.0.0.1"
    """For the probes and metrics, and for `serve`."""
    http_port: int = Field(default=8080, ge=0, le=65_535)
    api_token: SecretStr | None = None
    """`serve` then demands it, and may listen beyond loopback."""
    api_token_file: Path | None = None
    log_level: Annotated[Literal["debug", "info", "warning", "error"], LowerCase] = "info"
    """`debug`, `info`, `warning` or `error`."""

    backend: Annotated[Literal["auto", "onnxruntime", "tensorrt", "torch"], LowerCase] = "auto"
    """`auto`, `onnxruntime`, `tensorrt` or `torch`."""
    precision: Annotated[Literal["float16", "float32"], LowerCase] = "float16"
    """Of matrix products on a GPU: `float16` or `float32`."""
    history_cache_mb: float = Field(default=512, gt=0)
    """For users' histories. A user takes about 1 KB, 24 bytes an event and 72 an impression."""
    encoding_cache_mb: float = Field(default=512, gt=0)
    """For users' states in each loaded model, at about 28 bytes an event. A miss costs little."""

    list_size: int = Field(default=20, ge=1, le=MAX_LIST_ITEMS)
    """Up to 1,000."""
    exclude_seen: bool | None = None
    """Whether lists leave out what the user has taken. Without it, the model learns when to."""
    exclude_current: bool = True
    """If false, a list may hold the item that the user is on."""
    max_ignored: int = Field(default=Policy.max_ignored, ge=0)
    """After so many impressions without a response, an item rests for a day. With 0, none does."""
    diversity: float = Field(default=0.05, ge=0, le=1)
    """From 0, the plain ranking, to 1."""
    max_per_creator: int | None = Field(default=None, ge=1)
    """The most items of one creator in a list."""
    max_per_category: int | None = Field(default=None, ge=1)
    """The most items of one category in a list."""
    exploration: float = Field(default=0.05, ge=0, le=0.5)
    """The share of a list's places that go to items on offer which nobody has taken yet."""
    reasons: bool = False
    """Add to each item the events behind it."""
    queue: int = Field(default=0, ge=0, le=MAX_QUEUE_ITEMS)
    """Add a play-next queue of so many items, up to 100."""

    types: DeclaredTypes = {}
    """Your own event types, each as a table `[types.NAME]`."""
    weights: Weights = Weights()
    kafka: KafkaSettings = KafkaSettings()
    mapping: MappingSettings | None = None
    retention: Retention = Retention()
    republish: RepublishSettings = RepublishSettings()
    trainer: TrainerSettings = TrainerSettings()

    @property
    def event_types(self) -> EventTypes:
        return EventTypes({name: own.declaration for name, own in self.types.items()})

    @field_validator("weights", "retention")
    @classmethod
    def _names_declared_types(
        cls, section: Weights | Retention, info: ValidationInfo
    ) -> Weights | Retention:
        declared = info.data.get("types", {})
        for name in section.model_extra or ():
            if name not in declared:
                raise ValueError(f"there is no such setting as {name}, and no [types.{name}]")
            signal = declared[name].declaration.signal
            if isinstance(section, Weights) and signal is not EventType.POSITIVE:
                raise ValueError(f"{name} is not a positive type, so it has no score to weigh")
        return section
