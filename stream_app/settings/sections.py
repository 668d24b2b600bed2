"""The settings that have a table of their own in the TOML file."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from schemas.errors import InvalidRecordError
from schemas.event import parse_type
from schemas.mapping import FIELDS, SKIP, EventMapping
from stream_app.settings.fields import Duration, LowerCase, Paths, Section, UpperCase


def _type_or_skip(name: str) -> str:
    try:
        return SKIP if name.lower() == SKIP else parse_type(name).label
    except InvalidRecordError as error:
        raise ValueError(str(error)) from None


Weight = Annotated[float, Field(ge=0, le=4)] | None
TypeName = Annotated[str, AfterValidator(_type_or_skip)]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]


class Weights(Section, frozen=True):
    next: Weight = None
    click: Weight = None
    play: Weight = None
    favourite: Weight = None
    watch_ms: Weight = None


class KafkaSettings(Section, frozen=True):
    tls: bool | None = None
    ca_file: Path | None = None
    certificate_file: Path | None = None
    key_file: Path | None = None
    key_password: SecretStr | None = None
    key_password_file: Path | None = None
    sasl_mechanism: Annotated[Mechanism | None, UpperCase] = None
    username: str | None = None
    password: SecretStr | None = None
    password_file: Path | None = None
    token_url: str | None = None
    token_scope: str | None = None
    token_file: Path | None = None
    session_timeout_ms: int = Field(default=10_000, ge=1000, le=300_000)
    compression: Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"], LowerCase] = "none"

    @property
    def uses_tls(self) -> bool:
        """Credentials go in plain text only if the operator says so."""
        implied = self.ca_file or self.certificate_file or self.sasl_mechanism
        return bool(implied) if self.tls is None else self.tls

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.sasl_mechanism is None and (self.username or self.token_url or self.token_file):
            raise ValueError("credentials need a sasl_mechanism")
        if self.sasl_mechanism == "OAUTHBEARER" and not (self.token_url or self.token_file):
            raise ValueError("OAUTHBEARER needs a token_url or a token_file")
        if self.sasl_mechanism and not self.token_file and not (self.username and self.password):
            raise ValueError(f"{self.sasl_mechanism} needs a username and a password")
        return self


class MappingSettings(Section, frozen=True):
    user_id: Paths = []
    item_id: Paths = []
    type: Paths = []
    timestamp: Paths = []
    event_id: Paths = []
    watch_ms: Paths = []
    duration_ms: Paths = []
    watch_seconds: Paths = []
    duration_seconds: Paths = []
    types: dict[str, TypeName] = {}
    topic_types: dict[str, TypeName] = {}
    min_watch_ms: int = Field(default=0, ge=0)
    short_play: Literal["click", "skip"] = "click"

    def compiled(self) -> EventMapping:
        paths = {name: getattr(self, name) for name in FIELDS}
        return EventMapping(paths, self.types, self.topic_types, self.min_watch_ms, self.short_play)


class Retention(Section, frozen=True):
    impression: Duration | None = None
    click: Duration | None = None
    play: Duration | None = None
    favourite: Duration | None = None
    dislike: Duration | None = None


class TrainerSettings(Section, frozen=True):
    interval: Duration = timedelta(hours=1)
    cron: str | None = None
    min_new_events: int = Field(default=1000, ge=1)
    max_age_days: float | None = Field(default=None, gt=0)
    max_events: int = Field(default=10_000_000, ge=1)
    max_users: int = Field(default=1_000_000, ge=1)
    preset: Literal["quick", "default", "best"] | None = None
    overrides: dict[str, Any] = {}
    warm_start: bool = True

    @field_validator("cron")
    @classmethod
    def _has_a_next_time(cls, value: str | None) -> str | None:
        try:
            if value:
                next(CronSim(value, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"not a cron schedule: {error}") from None
        return value

    @field_validator("overrides")
    @classmethod
    def _flattened(cls, value: dict[str, Any]) -> dict[str, Any]:
        """TOML reads `model.layers = 4` as a table in a table."""
        tables = {name: own for name, own in value.items() if isinstance(own, dict)}
        nested = {
            f"{name}.{key}": each for name, own in tables.items() for key, each in own.items()
        }
        return {name: own for name, own in value.items() if name not in tables} | nested
