import atexit
import gc
import sys
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated, cast

import typer

from stream_app.cli import (
    database,
    dead_letters,
    demo,
    doctor,
    evaluate,
    export,
    imports,
    items,
    lists,
    models,
    status,
    streams,
    swaps,
    training,
    users,
)
from stream_app.cli.options import Command

_OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(
    help="Real-time recommendations from Kafka events.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("demo")(demo.demo)
app.command("up")(streams.up)
app.command("import")(imports.import_files)
app.command("export")(export.export)
app.command("train")(training.train)
app.command("trainer")(training.trainer)
app.command("evaluate")(evaluate.evaluate)
app.command("recommend")(lists.recommend)
app.command("related")(lists.related)
app.command("rank")(lists.rank)
app.command("score")(lists.score)
app.command("worker")(streams.worker)
app.command("serve")(streams.serve)
app.command("send")(streams.send)
app.command("tail")(streams.tail)
app.command("status")(status.status)
app.command("doctor")(doctor.doctor)
app.command("migrate")(database.migrate)
app.command("expire")(database.expire)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"streamrec {version('streamrec')}")
        raise typer.Exit


@app.callback()
def _program(
    _: Annotated[
        bool, typer.Option("--version", help="Print the release.", callback=_print_version)
    ] = False,
) -> None:
    pass


def _group(name: str, text: str, commands: dict[str, Command]) -> None:
    group = typer.Typer(help=text, no_args_is_help=True)
    for each, command in commands.items():
        group.command(each)(command)
    app.add_typer(group, name=name)


_group(
    "model",
    "List model versions and choose the one that serves.",
    {
        "list": models.list_versions,
        "show": models.show,
        "promote": swaps.promote,
        "rollback": swaps.rollback,
        "release": swaps.release,
        "canary": swaps.canary,
        "history": models.history,
        "prune": swaps.prune,
    },
)
_group(
    "user", "Show or erase what is stored of a user.", {"show": users.show, "forget": users.forget}
)
_group(
    "item",
    "Take items down.",
    {"block": items.block, "unblock": items.unblock, "blocked": items.blocked},
)
_group(
    "dead-letters",
    "Records that the worker refused.",
    {"list": dead_letters.list_letters, "resend": dead_letters.resend},
)


def main() -> None:
    # Imports and rows make many objects and few cycles, and an exit need not look for any.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        if cause := error.format_message():  # empty after the help for a bare command
            print(f"error: {cause} See --help.", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        from stream_app.cli.output import note
        from stream_app.process.failures import explain

        if (explanation := explain(error)) is None:
            raise
        note(f"error: {explanation}")
        sys.exit(1)
