"""Flags override `STREAMREC_*` variables, which override a TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    Field,
    SecretStr,
    StringConstraints,
    ValidationError,
    field_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from schemas.errors import StreamrecError
from schemas.limits import MAX_LIST_ITEMS

DEFAULT_FILE = Path("streamrec.toml")

TopicName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
Weight = Annotated[float, Field(ge=0, le=4)]


class Weights(BaseModel, extra="forbid"):
    next: Weight = 1.0
    click: Weight = 0.0
    play: Weight = 0.2
    favourite: Weight = 0.05
    watch_ms: Weight = 0.0


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STREAMREC_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    home: Path = Path(".streamrec")
    database_url: SecretStr | None = None
    create_tables: bool = True
    model_store: SecretStr | None = None

    brokers: str = "localhost:9092"
    namespace: TopicName = "streamrec"
    events_topics: Annotated[list[TopicName], NoDecode] = []
    items_topic: TopicName | None = None
    users_topic: TopicName | None = None
    recommendations_topic: TopicName | None = None
    dead_letters_topic: TopicName | None = None
    create_topics: bool = True
    partitions: int = Field(default=6, ge=1, le=10_000)
    batch_size: int = Field(default=2048, ge=1, le=20_000)
    fetch_wait_ms: int = Field(default=50, ge=1, le=5000)

    http_host: str = "127.0.0.1"
    http_port: int = Field(default=8080, ge=0, le=65_535)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    backend: Literal["auto", "onnxruntime"] = "auto"
    list_size: int = Field(default=20, ge=1, le=MAX_LIST_ITEMS)
    exclude_seen: bool | None = None
    weights: Weights = Weights()
    history_cache_mb: float = Field(default=256, gt=0)
    encoding_cache_mb: float = Field(default=768, gt=0)

    @field_validator("events_topics", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    @field_validator("log_level", "backend", mode="before")
    @classmethod
    def _ignore_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


def load_settings(config_file: Path | None = None, **flags: Any) -> Settings:
    try:
        values = _read_file(config_file)
        for source in (EnvSettingsSource(Settings)(), flags):
            for name, value in source.items():
                if isinstance(value, dict) and isinstance(values.get(name), dict):
                    values[name] |= value
                elif value is not None:
                    values[name] = value
        return Settings(**values)
    except SettingsError as error:
        raise StreamrecError(f"bad setting: {error}") from None
    except ValidationError as error:
        # Without the value, which may be a secret.
        first = error.errors()[0]
        name = ".".join(map(str, first["loc"]))
        cause = "there is no such setting" if first["type"] == "extra_forbidden" else first["msg"]
        raise StreamrecError(f"bad setting {name}: {cause}") from None


def _read_file(path: Path | None) -> dict[str, Any]:
    if path is None and (named := os.environ.get("STREAMREC_CONFIG")):
        path = Path(named)
    if path is None and not DEFAULT_FILE.exists():
        return {}
    path = path or DEFAULT_FILE
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise StreamrecError(f"{path} is not valid TOML: {error}") from None
