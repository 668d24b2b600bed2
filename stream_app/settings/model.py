from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from schemas.event_types import WITHOUT_ITEM, EventType, EventTypes
from schemas.fields import quoted
from schemas.recommendation import DEFAULT_SURFACE
from stream_app.settings.event_types import DeclaredTypes, Retention
from stream_app.settings.fields import LowerCase, TopicName, TopicNames
from stream_app.settings.mapping import MappingSettings
from stream_app.settings.sections import KafkaSettings, RepublishSettings, TrainerSettings
from stream_app.settings.surfaces import ListSettings, Surfaces


class Settings(ListSettings, frozen=True):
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
    ingest_token: SecretStr | None = None
    """`serve --ingest` demands it of whoever posts records. It must differ from `api_token`."""
    ingest_token_file: Path | None = None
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

    types: DeclaredTypes = {}
    """Your own event types, each as a table `[types.NAME]`."""
    surfaces: Surfaces = {}
    """Further kinds of list, each as a table `[surfaces.NAME]`."""
    kafka: KafkaSettings = KafkaSettings()
    mapping: MappingSettings | None = None
    retention: Retention = Retention()
    republish: RepublishSettings = RepublishSettings()
    trainer: TrainerSettings = TrainerSettings()

    @property
    def event_types(self) -> EventTypes:
        return EventTypes({name: own.declaration for name, own in self.types.items()})

    @property
    def lists(self) -> dict[str, ListSettings]:
        """Each surface's settings, the default one's first."""
        return {DEFAULT_SURFACE: self} | {
            name: own.over(self) for name, own in self.surfaces.items()
        }

    @property
    def published_surfaces(self) -> list[str]:
        return [DEFAULT_SURFACE, *(name for name, own in self.surfaces.items() if own.publish)]

    @model_validator(mode="after")
    def _names_known_types(self) -> Self:
        types = self.event_types
        for name in self.retention.model_extra or ():
            self._require_declared("retention", name)
        for surface, own in self.lists.items():
            table = "" if surface == DEFAULT_SURFACE else f"surfaces.{surface}."
            for name in own.weights.model_extra or ():
                self._require_declared(f"{table}weights", name)
                if types.declared[name].signal is not EventType.POSITIVE:
                    raise ValueError(
                        f"{table}weights: {name} is not a positive type, so it has no score"
                    )
            for name in own.exclude:
                if name not in types.labels or types.parse(name)[0] in WITHOUT_ITEM:
                    raise ValueError(
                        f"{table}exclude: {quoted(name)} is no type of event on an item"
                    )
        return self

    def _require_declared(self, table: str, name: str) -> None:
        if name not in self.types:
            raise ValueError(f"{table}.{name}: there is no such setting, and no [types.{name}]")
