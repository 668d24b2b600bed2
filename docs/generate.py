"""Writes the reference pages from the code: `make docs`."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from pydantic import BaseModel

from stream_app.cli.main import app
from stream_app.settings import Settings
from stream_app.settings.event_types import DeclaredType
from stream_app.settings.mapping import MappingSettings
from stream_app.settings.surfaces import BoostSettings, ListSettings, SurfaceSettings

FOLDER = Path(__file__).parent
MARK = "<!-- The rest is written by `make docs`. -->\n"


def _row(*cells: object) -> str:
    return (
        "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"
    )


def _shown(value: object) -> str:
    if isinstance(value, timedelta):
        return f"`{value.total_seconds() / 3600:g}h`"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return "" if value is None or value in ([], {}, "") else f"`{value}`"


_TABLES = {
    "types.NAME": DeclaredType,
    "surfaces.NAME": SurfaceSettings,
    "[boosts]": BoostSettings,
    "mapping": MappingSettings,
}
_LISTED_AS_TABLES = ("types", "surfaces", "boosts")


def _settings(section: type[BaseModel], title: str) -> Iterator[str]:
    tables = dict(_TABLES) if section is Settings else {}
    yield from (f"\n## {title}\n", _row("setting", "default", "meaning"), "|---|---|---|")
    for name, field in section.model_fields.items():
        name = field.alias or name
        if section is SurfaceSettings and name in ListSettings.model_fields:
            continue
        if isinstance(field.default, BaseModel):
            tables[name] = type(field.default)
        elif name not in (
            *tables,
            *(_LISTED_AS_TABLES if section is Settings else ()),
        ) and name.removesuffix("_file") not in section.model_fields.keys() - {name}:
            yield _row(f"`{name}`", _shown(field.default), field.description or "")
    prefix = "mapping." if section is MappingSettings else ""
    for name, table in tables.items():
        yield from _settings(table, f"`[{prefix}{name}]`")


def _commands(command, path: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, each in command.commands.items():
            yield from _commands(each, f"{path} {name}")
        return
    own = [each for each in command.params if getattr(each, "rich_help_panel", None) != "Settings"]
    yield f"\n## `{path}`\n\n{' '.join(command.help.split())}"
    if own:
        yield from ("", _row("argument", "default", "meaning"), "|---|---|---|")
    for each in own:
        name = (
            " / ".join([*each.opts, *each.secondary_opts])
            if each.opts[0][0] == "-"
            else each.name.upper()
        )
        kind = each.type_descriptor.annotation
        choices = ", ".join(map(_shown, get_args(kind))) if get_origin(kind) is Literal else ""
        default = each.show_default if isinstance(each.show_default, str) else each.default
        yield _row(f"`{name}`", _shown(default or None), f"{each.help or ''} {choices}")
    if settings := [f"`{each.opts[0]}`" for each in command.params if each not in own]:
        yield f"\nSettings: {', '.join(settings)}."


def pages() -> dict[str, str]:
    parts = {
        "settings.md": _settings(Settings, "General"),
        "cli.md": _commands(typer.main.get_command(app), "streamrec"),
    }
    return {
        name: (FOLDER / name).read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"
        for name, lines in parts.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        (FOLDER / page).write_text(text)
