import sys
from io import TextIOWrapper
from typing import cast

import typer

from stream_app.cli import data, demo, evaluate, lists, models, status, streams, swaps, training

app = typer.Typer(
    help="Real-time recommendations from Kafka events.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("demo")(demo.demo)
app.command("import")(data.import_files)
app.command("train")(training.train)
app.command("trainer")(training.trainer)
app.command("evaluate")(evaluate.evaluate)
app.command("recommend")(lists.recommend)
app.command("score")(lists.score)
app.command("worker")(streams.worker)
app.command("send")(streams.send)
app.command("tail")(streams.tail)
app.command("status")(status.status)
app.command("migrate")(data.migrate)

model = typer.Typer(
    help="List model versions and choose the one that serves.", no_args_is_help=True
)
model.command("list")(models.list_versions)
model.command("show")(models.show)
model.command("history")(models.history)
for command in (swaps.promote, swaps.rollback, swaps.release, swaps.canary, swaps.prune):
    model.command()(command)
app.add_typer(model, name="model")

user = typer.Typer(help="What is stored of a user.", no_args_is_help=True)
user.command("show")(data.show_user)
app.add_typer(user, name="user")


def main() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        if cause := error.format_message():  # empty after the help for a bare command
            print(f"error: {cause} See --help.", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        from stream_app.cli.output import note
        from stream_app.failures import explain

        if (explanation := explain(error)) is None:
            raise
        note(f"error: {explanation}")
        sys.exit(1)
