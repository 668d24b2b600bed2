"""Commands that make and choose models."""

from typing import TYPE_CHECKING, Annotated

import typer

from stream_app.cli import options
from stream_app.cli.options import STORE, assignments, with_settings

if TYPE_CHECKING:
    from stream_app.settings import Settings
    from stream_app.store.stores import Stores

_PROMOTION_SECONDS = 300.0


@with_settings(*STORE)
def train(
    settings: "Settings",
    preset: options.PresetFlag = "default",
    overrides: options.SetFlags = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with an interrupted run.")
    ] = False,
    promote: Annotated[bool, typer.Option("--promote", help="Make it the active version.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Train on the store and register a new version."""
    from engine.config import configure
    from stream_app.cli.output import note, print_json, progress_bars
    from stream_app.store.stores import Stores

    config = configure(preset, assignments(overrides, "--set"))
    stores = Stores(settings)

    from stream_app.training import train_version  # only now, since PyTorch takes seconds

    with progress_bars() as progress:
        version = train_version(settings.home, stores, config, progress, resume)
    facts = stores.registry.version(version).manifest.facts
    if promote:
        _promote(settings, stores, version, _PROMOTION_SECONDS)
    if as_json:
        print_json(
            [
                {
                    "version": str(version),
                    "promoted": promote,
                    "tasks": facts.tasks,
                    "metrics": facts.metrics,
                }
            ]
        )
        return
    print(
        f"Version {version}: {facts.events:,} events, {facts.users:,} users, {facts.items:,} items."
    )
    print(f"Scores: {', '.join(['next', *facts.tasks])}, given an {facts.scores_given}.")
    print("Validation:", ", ".join(f"{name} {value:g}" for name, value in facts.metrics.items()))
    note(
        f"Version {version} is active."
        if promote
        else f"To serve it: streamrec model promote {version}"
    )


@with_settings(*STORE)
def list_versions(settings: "Settings", as_json: options.AsJson = False) -> None:
    """List the registered versions."""
    from collections import Counter

    from stream_app.cli.output import note, print_json, print_table, time_text
    from stream_app.store.stores import Stores

    registry = Stores(settings).registry
    active, serving = registry.deployment().active, Counter(registry.live_workers().values())
    rows = [
        {
            "version": str(number),
            "active": number == active,
            "workers": serving[number],
            "created": time_text(created_ms),
            "events": manifest.facts.events,
            "items": manifest.facts.items,
            "ndcg@10": manifest.facts.metrics["ndcg@10"],
        }
        for number, created_ms, manifest in registry.versions()
    ]
    if as_json:
        print_json(rows)
    elif rows:
        shown = (row | {"active": "active" if row["active"] else ""} for row in rows)
        print_table(None, list(rows[0]), (list(row.values()) for row in shown))
    else:
        note("There is no model yet: run `streamrec train`.")


@with_settings(*STORE, "backend")
def promote(
    settings: "Settings",
    version: int,
    timeout: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for the workers.")
    ] = _PROMOTION_SECONDS,
) -> None:
    """Make a version the active one. Returns when every live worker has switched."""
    from stream_app.store.stores import Stores

    _promote(settings, Stores(settings), version, timeout)
    print(f"Version {version} is active.")


def _promote(settings: "Settings", stores: "Stores", version: int, timeout: float) -> None:
    from stream_app import promotion
    from stream_app.cli.output import note

    promotion.promote(
        settings,
        stores,
        version,
        timeout,
        lambda worker: note(f"{worker} serves version {version}"),
    )
