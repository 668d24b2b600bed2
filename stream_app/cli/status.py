import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from stream_app.cli import options
from stream_app.cli.options import KAFKA, STORE, with_settings

if TYPE_CHECKING:
    from rich.console import RenderableType

    from stream_app.report.status import Status
    from stream_app.settings import Settings

_REFRESH_SECONDS = 2
_NAMES_SHOWN = 10


@with_settings(*STORE, *KAFKA)
def status(
    settings: Settings,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it current until Ctrl-C.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Show the workers, the backlog, the versions and the trainer's last run.

    It exits with 1 if it finds a problem.
    """
    from rich.console import Group
    from rich.live import Live

    from stream_app.cli.output import out, print_json, show
    from stream_app.report.status import full_status
    from stream_app.store.stores import Stores

    stores = Stores(settings)
    live = Live(console=out, auto_refresh=False)
    try:
        while True:
            current = full_status(settings, stores)
            if as_json:
                print_json([current])
            elif watch and out.is_terminal:
                live.start()
                live.update(Group(*_parts(current)), refresh=True)
            else:
                show(Group(*_parts(current)))
            if not watch:
                raise typer.Exit(1 if current.problems else 0)
            time.sleep(_REFRESH_SECONDS)
    finally:
        live.stop()


def _parts(current: Status) -> Iterator[RenderableType]:
    from stream_app.cli.output import printable, table, time_text

    pinned = ", pinned against the trainer" if current.active.pinned else ""
    yield f"Serving: {current.active}{pinned}"
    if current.switching_to:
        yield f"Switching to: {current.switching_to}"
    if current.last_refusal:
        yield printable(f"Last change undone by {current.last_refusal}")
    if run := current.trainer:
        reason = f": {run.reason}" if run.reason else ""
        yield printable(f"Trainer: run of {time_text(run.started_ms)} UTC {run.outcome}{reason}")
    else:
        yield "Trainer: has never run"
    if current.partitions:
        worst = max(current.partitions, key=lambda each: each.lag)
        lag = sum(each.lag for each in current.partitions)
        most = f", most on {worst.topic}[{worst.partition}]: {worst.lag:,}" if lag else ""
        yield f"Lag: {lag:,} records on {len(current.partitions)} partitions{most}"
    if current.dead_letters:
        yield f"Dead letters: {current.dead_letters:,}, which `streamrec dead-letters list` shows"
    for title, counts in (
        ("Skipped by the mapping", current.skipped),
        ("Ignored fields of events", current.ignored_fields),
    ):
        if shown := [f"{each.records:,} {each.name}" for each in counts[:_NAMES_SHOWN]]:
            others = len(counts) - len(shown)
            shown += [f"and {others} more names"] if others else []
            yield printable(f"{title}: {', '.join(shown)}")
    for surface in current.surfaces[:_NAMES_SHOWN]:
        impressions = surface.events.get("impression")
        counts_shown = (
            f"{count:,} {label}"
            + (f" ({count / impressions:.1%})" if impressions and label != "impression" else "")
            for label, count in surface.events.items()
        )
        served_by = surface.arm if surface.arm == "trending" else f"version {surface.arm}"
        yield printable(f"Surface {surface.surface}, {served_by}: {', '.join(counts_shown)}")
    for problem in current.problems:
        yield printable(f"Problem: {problem}")
    if current.workers:
        yield ""
        yield table(
            None,
            [
                "process",
                "role",
                "serving",
                "back end",
                "partitions",
                "lag",
                "events/s",
                "lists/s",
                "p50 ms",
                "p99 ms",
                "cache hits",
            ],
            (
                (
                    name,
                    each.role,
                    each.serving,
                    each.backend,
                    each.partitions,
                    *map(_whole, (each.lag, each.events_per_second, each.lists_per_second)),
                    *map(_whole, (each.median_ms, each.p99_ms)),
                    None if each.cache_hit_rate is None else f"{each.cache_hit_rate:.0%}",
                )
                for name, each in current.workers.items()
            ),
        )


def _whole(number: float | None) -> str | None:
    return None if number is None else f"{number:,.0f}"
