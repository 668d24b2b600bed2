"""Flags that several commands share."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from schemas.errors import StreamrecError

if TYPE_CHECKING:
    from stream_app.ingest.records import ReadOptions
    from stream_app.settings import Settings

Command = Callable[..., None]

_SETTING_FLAGS: dict[str, tuple[type, str]] = {
    "home": (Path, "Folder for the default SQLite file and the bundles."),
    "database_url": (str, "postgresql://... or sqlite:///..."),
    "model_store": (str, "A folder or any fsspec URL."),
    "brokers": (str, "HOST:PORT, or several with commas."),
    "namespace": (str, "Prefix of the topics and group ids."),
    "http_host": (str, "The address to listen on."),
    "http_port": (int, "The port to listen on."),
    "backend": (str, "auto, onnxruntime, tensorrt or torch."),
    "start_from": (str, "For a new group: earliest, latest or a time."),
    "log_level": (str, "debug, info, warning or error."),
}
STORE = ("home", "database_url", "model_store")
KAFKA = ("brokers", "namespace")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
KindFlag = Annotated[Literal["events", "items", "users"], typer.Option(help="What the rows are.")]
ColumnFlags = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="NAME=SOURCE", help="A field's column, by name or number from 1."
    ),
]
ConstantFlags = Annotated[
    list[str] | None,
    typer.Option("--constant", metavar="NAME=VALUE", help="A field's value, for want of a column."),
]
HeaderFlag = Annotated[
    bool | None,
    typer.Option(help="Whether a text file has one, if all columns are given by number."),
]
TypeFlag = Annotated[str | None, typer.Option("--type", help="The type of every event.")]
InOrderFlag = Annotated[
    bool, typer.Option("--in-order", help="The file has no times, and its rows are in order.")
]
EncodingFlag = Annotated[str, typer.Option(help="Of a text file.", show_default="UTF-8")]
DateOrderFlag = Annotated[
    Literal["dmy", "mdy"] | None, typer.Option(help="How to read 01/02/2026.")
]
PresetFlag = Annotated[Literal["quick", "default", "best"], typer.Option(help="How long to train.")]
SetFlags = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="As in model.layers=4.")
]
RepublishFlag = Annotated[
    bool, typer.Option("--republish", help="Then replace the latest users' lists in Kafka.")
]
RecentUsersFlag = Annotated[int, typer.Option(min=1, help="How many users to republish.")]
RepublishRateFlag = Annotated[float, typer.Option(min=0.1, help="Lists a second, at most.")]
RECENT_USERS, REPUBLISH_RATE = 10_000, 500.0
DryRunFlag = Annotated[bool, typer.Option("--dry-run", help="Only say what would happen.")]
UTF_8 = "utf-8-sig"


def assignments(flags: Iterable[str] | None, flag: str) -> dict[str, str]:
    pairs = {}
    for text in flags or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise StreamrecError(f"{flag} takes NAME=VALUE, not {text!r}")
        pairs[name] = value
    return pairs


def read_options(
    settings: Settings | None,
    columns: list[str] | None,
    event_type: str | None,
    default_time_ms: int | None,
    encoding: str,
    date_order: Literal["dmy", "mdy"] | None,
    constants: list[str] | None = None,
    header: bool | None = None,
) -> ReadOptions:
    from schemas.event_types import ONLY_BUILT_IN
    from stream_app.ingest.records import ReadOptions
    from stream_app.settings.mapping import compiled_mappings

    types = settings.event_types if settings else ONLY_BUILT_IN
    events, items, users = compiled_mappings(settings.mapping if settings else None, types)
    return ReadOptions(
        columns=assignments(columns, "--column"),
        type=event_type,
        default_time_ms=default_time_ms,
        encoding=encoding,
        date_order=date_order,
        mapping=events,
        types=types,
        item_mapping=items,
        user_mapping=users,
        constants=assignments(constants, "--constant"),
        header=header,
    )


def given_ids(arguments: list[str] | None, file: Path | None, kind: str) -> list[str]:
    """Each once."""
    from schemas.fields import parse_id

    try:
        lines = file.read_text(UTF_8).split("\n") if file else []
    except UnicodeDecodeError as error:
        raise StreamrecError(f"{file} is not UTF-8 text: {error}") from None
    if not (ids := [*(arguments or ()), *filter(None, map(str.strip, lines))]):
        raise StreamrecError(f"give at least one {kind} id")
    for text in ids:
        if not text or text != text.encode(errors="replace").decode():
            raise StreamrecError(f"{text!r} is no {kind} id")
    return list(dict.fromkeys(parse_id(text, f"the {kind} id") for text in ids))


def with_settings(*names: str, only: Collection[str] | None = None) -> Callable[[Command], Command]:
    """Gives a command `--config` and flags for some settings, and passes it `settings` first."""
    flags = {
        "config": (Path, "A TOML file of settings."),
        **{name: _SETTING_FLAGS[name] for name in names},
    }

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            from stream_app.process.logs import configure_logging
            from stream_app.settings import load_settings

            given = {name: arguments.pop(name) for name in flags}
            settings = load_settings(given.pop("config"), only, **given)
            configure_logging(settings.log_level)
            command(settings, **arguments)

        # `Settings` is not imported yet, so that `--help` is quick.
        signature = inspect.signature(command, annotation_format=Format.FORWARDREF)
        _, *parameters = signature.parameters.values()
        for name, (kind, text) in flags.items():
            option = typer.Option(help=text, rich_help_panel="Settings")
            parameters.append(
                inspect.Parameter(
                    name,
                    inspect.Parameter.KEYWORD_ONLY,
                    default=None,
                    annotation=Annotated[kind | None, option],
                )
            )
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
