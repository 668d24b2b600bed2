"""The settings that have a table of their own in the TOML file."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from cronsim import CronSim, CronSimError
from pydantic import Field, SecretStr, field_validator, model_validator

from stream_app.settings.fields import Duration, Extensions, LowerCase, Section, UpperCase

Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]


class KafkaSettings(Section, frozen=True):
    tls: bool | None = None
    """On by itself with a CA, a certificate or SASL. `false` sends SASL in plain text."""
    ca_file: Path | None = None
    """PEM. Without it, the system's authorities are trusted."""
    certificate_file: Path | None = None
    """PEM, for mutual TLS."""
    key_file: Path | None = None
    """If the key is not in the certificate's file."""
    key_password: SecretStr | None = None
    """If the key is encrypted."""
    key_password_file: Path | None = None
    sasl_mechanism: Annotated[Mechanism | None, UpperCase] = None
    """`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`."""
    username: str | None = None
    """For OAUTHBEARER, the client's id."""
    password: SecretStr | None = None
    """For OAUTHBEARER, the client's secret."""
    password_file: Path | None = None
    token_url: str | None = None
    """The OAuth endpoint for client credentials."""
    token_scope: str | None = None
    """The scope to ask it for."""
    token_file: Path | None = None
    """Or a file with the token, which is read for each connection."""
    token_extensions: Extensions = {}
    """Sent with the token, as in `logicalCluster=lkc-1,identityPoolId=pool-2`."""
    session_timeout_ms: int = Field(default=10_000, ge=1000, le=300_000)
    """How long a killed worker's partitions wait for another."""
    compression: Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"], LowerCase] = "snappy"
    """Of what is published: `none`, `gzip`, `snappy`, `lz4` or `zstd`. All are read."""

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


class RepublishSettings(Section, frozen=True):
    lists: int = Field(default=50_000, ge=0)
    """How many of the latest lists are checked for a withdrawn or blocked item. 0 checks none."""
    rate: float = Field(default=500, gt=0)
    """How many lists a second are replaced at most, by all workers together."""


class TrainerSettings(Section, frozen=True):
    interval: Duration = timedelta(hours=1)
    """From the start of one run to the next, as in `30m`."""
    cron: str | None = None
    """Or a cron schedule, in UTC."""
    min_new_events: int = Field(default=1000, ge=1)
    """A run with fewer is skipped."""
    max_age_days: float | None = Field(default=None, gt=0)
    """Events that are older than the newest by more are not read."""
    max_events: int = Field(default=10_000_000, ge=1)
    """Only the newest are read."""
    max_users: int = Field(default=1_000_000, ge=1)
    """Only the most recently active are read."""
    preset: Literal["quick", "default", "best"] | None = None
    """Without it, the active model's settings, or else `default`."""
    overrides: dict[str, Any] = {}
    """The keys of `train --set`."""
    warm_start: bool = True
    """If false, every run trains afresh."""
    http_port: int | None = Field(default=None, ge=0, le=65_535)
    """For its probes and metrics, on `http_host`. Without it, the trainer does not listen."""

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
