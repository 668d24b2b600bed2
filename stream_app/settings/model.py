from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr

from schemas.limits import MAX_LIST_ITEMS, MAX_QUEUE_ITEMS
from stream_app.settings.fields import LowerCase, Section, TopicName, TopicNames
from stream_app.settings.sections import (
    KafkaSettings,
    MappingSettings,
    Retention,
    TrainerSettings,
    Weights,
)


class Settings(Section, frozen=True):
    home: Path = Path(".streamrec")
    database_url: SecretStr | None = None
    database_url_file: Path | None = None
    create_tables: bool = True
    model_store: SecretStr | None = None
    model_store_file: Path | None = None
    keep_bundles: int = Field(default=10, ge=1)

    brokers: str = "localhost:9092"
    namespace: TopicName = "streamrec"
    events_topics: TopicNames = []
    items_topic: TopicName | None = None
    users_topic: TopicName | None = None
    recommendations_topic: TopicName | None = None
    dead_letters_topic: TopicName | None = None
    create_topics: bool = True
    partitions: int = Field(default=6, ge=1, le=10_000)
    start_from: str = "earliest"
    batch_size: int = Field(default=2048, ge=1, le=20_000)
    fetch_wait_ms: int = Field(default=50, ge=1, le=5000)
    schema_registry_url: SecretStr | None = None
    schema_registry_url_file: Path | None = None

    http_host: str = "127.0.0.1"
    http_port: int = Field(default=8080, ge=0, le=65_535)
    api_token: SecretStr | None = None
    api_token_file: Path | None = None
    log_level: Annotated[Literal["debug", "info", "warning", "error"], LowerCase] = "info"

    backend: Annotated[Literal["auto", "onnxruntime", "tensorrt", "torch"], LowerCase] = "auto"
    precision: Annotated[Literal["float16", "float32"], LowerCase] = "float16"
    history_cache_mb: float = Field(default=256, gt=0)
    encoding_cache_mb: float = Field(default=768, gt=0)

    list_size: int = Field(default=20, ge=1, le=MAX_LIST_ITEMS)
    exclude_seen: bool | None = None
    diversity: float = Field(default=0.05, ge=0, le=1)
    max_per_creator: int | None = Field(default=None, ge=1)
    max_per_category: int | None = Field(default=None, ge=1)
    exploration: float = Field(default=0.05, ge=0, le=0.5)
    reasons: bool = False
    queue: int = Field(default=0, ge=0, le=MAX_QUEUE_ITEMS)

    weights: Weights = Weights()
    kafka: KafkaSettings = KafkaSettings()
    mapping: MappingSettings | None = None
    retention: Retention = Retention()
    trainer: TrainerSettings = TrainerSettings()
