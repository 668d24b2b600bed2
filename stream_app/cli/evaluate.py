from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from schemas.errors import StreamrecError
from schemas.limits import MAX_LIST_ITEMS
from stream_app.cli import options
from stream_app.cli.options import STORE, assignments, with_settings

if TYPE_CHECKING:
    from stream_app.settings import Settings


@with_settings(*STORE, "backend")
def evaluate(
    settings: Settings,
    split: Annotated[
        Literal["time", "leave-one-out"], typer.Option(help="Which events are the test.")
    ] = "time",
    test_share: Annotated[
        float, typer.Option(min=0.001, max=0.9, help="The newest share of the events.")
    ] = 0.1,
    cut: Annotated[
        str | None, typer.Option(metavar="TIME", help="Or the time at which the test begins.")
    ] = None,
    version: Annotated[
        int | None,
        typer.Option(help="Judge this version on events newer than it, and train nothing."),
    ] = None,
    preset: options.PresetFlag = "default",
    overrides: options.SetFlags = None,
    k: Annotated[int, typer.Option("--k", min=1, max=MAX_LIST_ITEMS, help="Items in a list.")] = 10,
    as_json: options.AsJson = False,
    html: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Also write a page with plots.")
    ] = None,
) -> None:
    """Train on the earlier events and measure on the later ones, beside baselines."""
    from engine.config import configure
    from schemas.fields import parse_timestamp, wall_clock_ms
    from stream_app.cli.output import print_json, print_table, progress_bars
    from stream_app.report.evaluation import Method, evaluate_store
    from stream_app.report.tables import headline, tables
    from stream_app.store.stores import Stores

    config, now_ms = configure(preset, assignments(overrides, "--set")), wall_clock_ms()
    cut_ms = None if cut is None else parse_timestamp(cut, now_ms)
    if split != "time" and (cut or version is not None):
        raise StreamrecError("--cut and --version need --split time")
    if html and not html.parent.is_dir():
        raise StreamrecError(f"--html: there is no folder {html.parent}")
    subject, method = config if version is None else version, Method(split, test_share, cut_ms, k)
    with progress_bars() as progress:
        result = evaluate_store(settings, Stores(settings), subject, method, progress)

    if as_json:
        print_json([result])
    else:
        print(headline(result))
        for table in tables(result):
            print()
            print_table(table.title, table.header, table.rows)
    if html:
        from stream_app.report.page import render

        trial = ", ".join([f"a model trained with the {preset} preset", *(overrides or ())])
        html.write_text(render(result, trial if version is None else f"version {version}"), "utf-8")
