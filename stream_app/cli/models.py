"""Commands that describe the registered versions."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from schemas.errors import StreamrecError
from stream_app.cli import options
from stream_app.cli.options import STORE, with_settings

if TYPE_CHECKING:
    from stream_app.report.live import Period
    from stream_app.settings import Settings
    from stream_app.store.audit import Entry

_PERIODS = 5
_ENTRIES = 20


@with_settings(*STORE)
def list_versions(
    settings: Settings,
    everything: Annotated[bool, typer.Option("--all", help="Pruned ones too.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """List the registered versions."""
    from stream_app.cli.output import note, print_json, print_table, time_text
    from stream_app.report.versions import summaries
    from stream_app.store.stores import Stores

    stores = Stores(settings)
    rows = summaries(stores, stores.registry.versions(everything))
    if as_json:
        print_json(rows)
    elif rows:
        print_table(
            None,
            ["version", "role", "workers", "created (UTC)", "events", "items", "parent", "gate"],
            (
                (
                    each.version,
                    each.role,
                    each.workers,
                    time_text(each.created_ms),
                    each.events,
                    each.items,
                    each.parent,
                    each.gate,
                )
                for each in rows
            ),
        )
    else:
        note("There is no model yet: run `streamrec train`.")


@with_settings(*STORE)
def show(
    settings: Settings,
    version: Annotated[int | None, typer.Argument(help="The active one by default.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a version: its training, the gate's reason, its live quality and its history."""
    import msgspec

    from stream_app.cli.output import print_json, printable, time_text
    from stream_app.report.live import periods
    from stream_app.report.versions import summaries, training_lines
    from stream_app.store.stores import Stores

    stores = Stores(settings)
    number = stores.deployments.current().active.version if version is None else version
    if number is None:
        raise StreamrecError("no version is active: name one")
    registered = stores.registry.version(number)
    (summary,), manifest = summaries(stores, [registered]), registered.manifest
    live, entries = periods(stores, number, _PERIODS), stores.audit.entries(_ENTRIES, number)
    if as_json:
        history = [entry._asdict() for entry in entries]
        details = {"config": manifest.config, "live": live, "history": history}
        print_json([msgspec.structs.asdict(summary) | details])
        return
    facts, model = manifest.facts, manifest.config.model
    parent = f", warm-started from version {summary.parent}" if summary.parent else ""
    print(f"Version {number}" + (f": {summary.role}" if summary.role else ""))
    print(
        printable(f"Made {time_text(summary.created_ms)} UTC by {registered.origin.actor}{parent}.")
    )
    print(f"Encoder: width {model.width}, {model.layers} layers, window {model.window}.")
    print(*training_lines(facts), sep="\n")
    if summary.gate:
        print(f"Gate: {summary.gate}: {summary.gate_reason}.")
    for period in live:
        print()
        _print_period(period, summary.version)
    print()
    _print_entries(entries)


def _print_period(period: Period, version: str) -> None:
    from stream_app.cli.output import print_table, time_text
    from stream_app.report.tables import estimate_text

    print_table(
        f"Live from {time_text(period.first_ms)} to {time_text(period.last_ms)} UTC",
        ["arm", "lists", "judged", "hit rate@10", "coverage", "fallback share"],
        (
            (
                name,
                arm.lists,
                arm.judged,
                estimate_text(arm.hit_rate),
                arm.coverage,
                arm.fallback_share,
            )
            for name, arm in period.arms.items()
        ),
    )
    if (gap := period.difference) is not None:
        (other,) = period.arms.keys() - {version}
        if gap.low is None or gap.high is None:
            reading = "too few users to tell"
        else:
            reading = "better" if gap.low > 0 else "worse" if gap.high < 0 else "within chance"
        print(f"Hit rate of {version} less that of {other}: {estimate_text(gap)}, {reading}.")


@with_settings(*STORE)
def history(
    settings: Settings,
    count: Annotated[int, typer.Option(min=1, max=10**6, help="The latest entries.")] = 50,
    as_json: options.AsJson = False,
) -> None:
    """Show who trained, promoted, refused, rolled back and pruned what."""
    from stream_app.cli.output import print_json
    from stream_app.store.stores import Stores

    entries = Stores(settings).audit.entries(count)
    if as_json:
        print_json(entry._asdict() for entry in entries)
    else:
        _print_entries(entries)


def _print_entries(entries: Iterable[Entry]) -> None:
    from stream_app.cli.output import print_table, time_text

    rows = ((time_text(entry.at_ms), *entry[1:]) for entry in entries)
    print_table(None, ["time (UTC)", "who", "did", "version", "detail"], rows)
