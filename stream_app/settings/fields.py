"""The kinds of value that settings have."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    SecretStr,
    StringConstraints,
    model_validator,
)
from pydantic_settings import NoDecode


def _with_unit(value: object) -> object:
    if not (parts := re.fullmatch(r"([\d.]+) ?([smhd]?)", str(value).lower())):
        return value
    return float(parts[1]) * {"m": 60, "h": 3600, "d": 86_400}.get(parts[2], 1)


def _split(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _pairs(value: object) -> object:
    """One variable holds them all, since the names of variables lose their letter case."""
    if not isinstance(value, str):
        return value
    pairs = (each.partition("=") for each in value.split(","))
    return {name.strip(): text.strip() for name, _, text in pairs}


Duration = Annotated[timedelta, BeforeValidator(_with_unit), Field(ge=timedelta(seconds=1))]
TopicName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
TopicNames = Annotated[list[TopicName], NoDecode, BeforeValidator(_split)]
Paths = Annotated[list[str], NoDecode, BeforeValidator(_split)]
Extensions = Annotated[
    dict[
        Annotated[str, StringConstraints(pattern=r"^[A-Za-z]+$")],
        Annotated[str, StringConstraints(pattern=r"^[ -~]+$")],
    ],
    NoDecode,
    BeforeValidator(_pairs),
]
LowerCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
UpperCase = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)


class Section(BaseModel, extra="forbid", frozen=True, use_attribute_docstrings=True):
    @model_validator(mode="before")
    @classmethod
    def _secrets_from_files(cls, values: Any) -> Any:
        """Any secret `name` may be given as `name_file`."""
        for name, field in cls.model_fields.items() if isinstance(values, dict) else ():
            if field.annotation == SecretStr | None and (path := values.get(f"{name}_file")):
                values = values | {name: Path(path).read_text("utf-8-sig").rstrip("\r\n")}
        return values
