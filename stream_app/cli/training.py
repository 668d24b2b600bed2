"""Commands that make models."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from schemas.errors import StreamrecError
from stream_app.cli import options
from stream_app.cli.options import STORE, assignments, with_settings

if TYPE_CHECKING:
    from stream_app.settings import Settings
    from stream_app.store.stores import Stores


@with_settings(*STORE)
def train(
    settings: Settings,
    preset: options.PresetFlag = "default",
    overrides: options.SetFlags = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with an interrupted run.")
    ] = False,
    promote: Annotated[bool, typer.Option("--promote", help="Make it the active version.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Train on the store, within the trainer's caps on events and users, and register a version."""
    from engine.config import configure
    from stream_app.cli.output import note, print_json, progress_bars
    from stream_app.cli.swaps import rollout
    from stream_app.report.versions import training_lines
    from stream_app.store.log_reader import Caps
    from stream_app.store.stores import Stores

    config = configure(preset, assignments(overrides, "--set"))
    stores = Stores(settings)
    from engine.training.encoder.parallel import (
        ShareDoneError,  # only now, since PyTorch takes seconds
    )
    from stream_app.trainer.training import train_version

    caps = Caps(events=settings.trainer.max_events, users=settings.trainer.max_users)
    try:
        with progress_bars() as progress:
            version = train_version(settings.home, stores, config, progress, resume, caps)
    except ShareDoneError:
        return
    facts = stores.registry.version(version).manifest.facts
    if (stored := stores.events.event_count()) > settings.trainer.max_events:
        note(f"Read only the newest of {stored:,} events: see the setting trainer.max_events.")
    if (users := stores.events.user_count()) > settings.trainer.max_users:
        note(f"Read only the latest of {users:,} users: see the setting trainer.max_users.")
    if promote:
        rollout(stores).promote(version)
    if as_json:
        result = {"version": str(version), "promoted": promote}
        print_json([result | {"tasks": facts.tasks, "metrics": facts.metrics}])
        return
    print(f"Version {version}", *training_lines(facts), sep="\n")
    note(
        f"Version {version} is active."
        if promote
        else f"To serve it: streamrec model promote {version}"
    )


@with_settings(*STORE, "log_level")
def trainer(
    settings: Settings,
    once: Annotated[bool, typer.Option("--once", help="One run, now.")] = False,
    interval: Annotated[
        str | None, typer.Option(help="Between runs, as in 30m, 6h or 1d.", show_default="1h")
    ] = None,
    cron: Annotated[str | None, typer.Option(help="Or a cron schedule, in UTC.")] = None,
    min_new_events: Annotated[
        int | None, typer.Option(help="Skip a run with fewer.", show_default="1000")
    ] = None,
    preset: Annotated[
        Literal["quick", "default", "best"] | None,
        typer.Option(help="Instead of the active model's settings."),
    ] = None,
    overrides: options.SetFlags = None,
    afresh: Annotated[bool, typer.Option("--afresh", help="Do not warm-start.")] = False,
    http_port: Annotated[int | None, typer.Option(help="Serve probes and metrics there.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Retrain on a schedule, and promote each model that passes the gate."""
    import signal
    import sys

    from engine.config import configure
    from stream_app.cli.output import print_json, printable, progress_bars
    from stream_app.settings import with_section
    from stream_app.store.audit import process_name
    from stream_app.store.stores import Stores

    if interval and cron:
        raise StreamrecError("give either --interval or --cron")
    settings = with_section(
        settings,
        "trainer",
        interval=interval,
        cron="" if interval else cron,
        min_new_events=min_new_events,
        preset=preset,
        overrides=settings.trainer.overrides | assignments(overrides, "--set"),
        warm_start=False if afresh else None,
        http_port=http_port,
    )
    configure(preset or "default", settings.trainer.overrides)  # a mistake shows now
    stores, name = Stores(settings, create=not once), f"trainer {process_name()}"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143 if once else 0))  # gives the lease back
    from stream_app.trainer.run import Trainer

    if not once:
        _train_on_schedule(settings, stores, name)
    with progress_bars() as progress:
        outcome, reason, version = Trainer(settings, stores, name, progress).run()
    if as_json:
        shown = {"outcome": outcome, "reason": reason, "promoted": outcome == "promoted"}
        print_json([{"version": version and str(version)} | shown])
    else:
        subject = f" version {version}" if version else ""
        print(printable(f"{outcome.capitalize()}{subject}: {reason}."))


def _train_on_schedule(settings: Settings, stores: Stores, name: str) -> None:
    from stream_app.live.health import Health
    from stream_app.trainer import probes, schedule
    from stream_app.trainer.run import Trainer

    health = Health(probes.STUCK_SECONDS)
    health.started = True
    if settings.trainer.http_port is not None:
        probes.serve_probes(settings.http_host, settings.trainer.http_port, health)
    trainer = Trainer(settings, stores, name, lambda stage, done: health.progress(schedule.PART))
    schedule.run_forever(trainer, health)
