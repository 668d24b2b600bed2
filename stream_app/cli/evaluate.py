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
    from tempfile import TemporaryDirectory

    from engine.config import configure
    from engine.evaluation import report
    from engine.evaluation.split import Split
    from schemas.fields import parse_timestamp, wall_clock_ms
    from stream_app.cli.output import print_json, print_table, progress_bars
    from stream_app.live.recommenders import replay_recommender, served_model
    from stream_app.report.tables import headline, tables
    from stream_app.store.log_reader import read_log
    from stream_app.store.stores import Stores

    config, now_ms = configure(preset, assignments(overrides, "--set")), wall_clock_ms()
    cut_ms = None if cut is None else parse_timestamp(cut, now_ms)
    if split != "time" and (cut or version is not None):
        raise StreamrecError("--cut and --version need --split time")
    if html and not html.parent.is_dir():
        raise StreamrecError(f"--html: there is no folder {html.parent}")
    stores = Stores(settings)
    if version is not None:
        learned_until = stores.registry.version(version).manifest.facts.newest_timestamp
        if cut_ms is not None and cut_ms <= learned_until:
            raise StreamrecError(f"version {version} was trained on events after --cut")
        cut_ms = cut_ms or learned_until + 1

    with progress_bars() as progress, TemporaryDirectory() as folder:
        log = read_log(stores, progress, stores.events.last_arrival())
        parts = (
            Split.in_time(log, test_share, cut_ms) if split == "time" else Split.leave_one_out(log)
        )
        if version is None:
            from stream_app.trainer.training import train_bundle

            bundle = train_bundle(parts.training_log, config, Path(folder), progress)
        else:
            bundle = stores.bundles.load(version)
        model = served_model(settings, str(version or "unregistered"), bundle)
        recommender = replay_recommender(settings, stores, model)
        result = report.evaluate(
            parts, recommender, k, min(now_ms, int(parts.data.times.max())), progress
        )

    if as_json:
        print_json([result])
    else:
        print(headline(result))
        for table in tables(result):
            print()
            print_table(*table)
    if html:
        from stream_app.report.page import render

        html.write_text(render(result), "utf-8")
