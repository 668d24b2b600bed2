"""Flags override `STREAMREC_*` variables, which override a TOML file."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from cronsim import CronSim, CronSimError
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


class TrainerSettings(BaseModel, extra="forbid"):
    interval: timedelta = Field(default=timedelta(hours=1), ge=timedelta(seconds=1))
    cron: str | None = None
    min_new_events: int = Field(default=1000, ge=1)
    max_age_days: float | None = Field(default=None, gt=0)
    max_events: int = Field(default=10_000_000, ge=1)
    max_users: int = Field(default=1_000_000, ge=1)
    preset: Literal["quick", "default", "best"] | None = None
    overrides: dict[str, Any] = {}
    warm_start: bool = True

    @field_validator("interval", mode="before")
    @classmethod
    def _with_unit(cls, value: object) -> object:
        if not (parts := re.fullmatch(r"([\d.]+) ?([smhd]?)", str(value).lower())):
            return value
        return float(parts[1]) * {"m": 60, "h": 3600, "d": 86_400}.get(parts[2], 1)

    @field_validator("cron")
    @classmethod
    def _has_a_next_time(cls, value: str | None) -> str | None:
        try:
            if value:
                next(CronSim(value, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"not a cron schedule: {error}") from None
        return value


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STREAMREC_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    home: Path = Path(".streamrec")
    database_url: SecretStr | None = None
    create_tables: bool = True
    model_store: SecretStr | None = None

    keep_bundles: int = Field(default=10, ge=1)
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

    trainer: TrainerSettings = TrainerSettings()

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
    with _explained():
        values = _read_file(config_file)
        for source in (EnvSettingsSource(Settings)(), flags):
            for name, value in source.items():
                if isinstance(value, dict) and isinstance(values.get(name), dict):
                    values[name] |= value
                elif value is not None:
                    values[name] = value
        return Settings(**values)


def with_section(settings: Settings, section: str, **flags: Any) -> Settings:
    """With the flags that were given in place of a section's values."""
    given = {name: value for name, value in flags.items() if value is not None}
    with _explained():
        own = {name: getattr(settings, name) for name in settings.model_fields_set}
        return Settings.model_validate(own | {section: dict(getattr(settings, section)) | given})


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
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
