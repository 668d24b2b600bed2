import os
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource, SettingsError

from schemas.errors import StreamrecError
from stream_app.settings.model import Settings

DEFAULT_FILE = Path("streamrec.toml")


def load_settings(
    config_file: Path | None = None, only: Collection[str] | None = None, **flags: Any
) -> Settings:
    """With `only`, the other settings keep their defaults, and may be incomplete or wrong."""
    with _explained():
        variables = EnvSettingsSource(
            Settings,  # type: ignore[arg-type]  # any model will do
            env_prefix="STREAMREC_",
            env_nested_delimiter="__",
            env_ignore_empty=True,
        )
        values = _overlaid(_overlaid(_read_file(config_file), variables()), flags)
        if only is not None:
            unused = Settings.model_fields.keys() - set(only)
            values = {name: value for name, value in values.items() if name not in unused}
        return Settings(**values)


def settings_of(values: dict[str, Any]) -> Settings:
    """Reads neither a file nor the environment."""
    with _explained():
        return Settings(**values)


def with_section(settings: Settings, section: str, **flags: Any) -> Settings:
    """With the flags that were given in place of a section's values."""
    with _explained():
        own = {name: getattr(settings, name) for name in settings.model_fields_set}
        return Settings.model_validate(
            own | {section: _overlaid(dict(getattr(settings, section)), flags)}
        )


def _overlaid(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    values = dict(below)
    for name, value in above.items():
        if isinstance(value, dict) and isinstance(below.get(name), dict):
            values[name] = _overlaid(below[name], value)
        elif value is not None:
            values[name] = value
            if above.get(f"{name}_file") is None:
                values.pop(f"{name}_file", None)
    return values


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
        parts = filter(None, (name, cause.removeprefix("Value error, ")))
        raise StreamrecError(f"bad setting {': '.join(parts)}") from None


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
