"""Commands that change what serves."""

from typing import TYPE_CHECKING, Annotated

import typer

from schemas.errors import StreamrecError
from stream_app.cli import options
from stream_app.cli.options import KAFKA, STORE, with_settings
from stream_app.store.plan import SWITCH_SECONDS, Arm

if TYPE_CHECKING:
    from stream_app.operations.rollout import Rollout
    from stream_app.settings import Settings
    from stream_app.store.stores import Stores

Timeout = Annotated[float, typer.Option(min=0, help="Seconds to wait for the workers.")]


def rollout(stores: Stores, timeout: float = SWITCH_SECONDS) -> Rollout:
    from stream_app.cli.output import note
    from stream_app.operations.rollout import Rollout

    return Rollout(stores, lambda worker, plan: note(f"{worker} serves {plan}"), timeout)


@with_settings(*STORE)
def promote(settings: Settings, version: int, timeout: Timeout = SWITCH_SECONDS) -> None:
    """Make a version the active one. Returns when every live worker has switched."""
    from stream_app.store.stores import Stores

    print(f"Serving {rollout(Stores(settings), timeout).promote(version)}.")


@with_settings(*STORE, *KAFKA)
def rollback(
    settings: Settings,
    republish: options.RepublishFlag = False,
    users: options.RecentUsersFlag = options.RECENT_USERS,
    rate: options.RepublishRateFlag = options.REPUBLISH_RATE,
    timeout: Timeout = SWITCH_SECONDS,
) -> None:
    """Go back to the version before the active one, and pin it against the trainer."""
    from stream_app.cli.lists import republish_recent
    from stream_app.store.stores import Stores

    stores = Stores(settings)
    plan = rollout(stores, timeout).roll_back()
    print(f"Serving {plan}. The trainer waits until `streamrec model release`.", flush=True)
    if republish:
        republish_recent(settings, stores, users, rate)


@with_settings(*STORE)
def release(settings: Settings) -> None:
    """Let the trainer replace the version that a rollback pinned."""
    from stream_app.store.audit import operator_name
    from stream_app.store.stores import Stores

    plan = Stores(settings).deployments.release(operator_name())
    print(f"Version {plan.version} is no longer pinned.")


@with_settings(*STORE)
def canary(
    settings: Settings,
    version: Annotated[str | None, typer.Argument(help="A version, or trending.")] = None,
    percent: Annotated[float, typer.Option(min=0, max=100, help="Of the users.")] = 5,
    stop: Annotated[bool, typer.Option("--stop", help="End the canary.")] = False,
    timeout: Timeout = SWITCH_SECONDS,
) -> None:
    """Serve another version, or trending as a holdout, to a sticky share of the users."""
    from stream_app.store.stores import Stores

    arm: Arm = "trending"
    if version and version.isdecimal():
        arm = int(version)
    elif not stop and (version or "").lower() != arm:
        raise StreamrecError("give a version's number, or trending, or --stop")
    print(f"Serving {rollout(Stores(settings), timeout).canary(arm, 0 if stop else percent)}.")


@with_settings(*STORE)
def prune(
    settings: Settings,
    keep: Annotated[
        int | None, typer.Option(min=1, help="The newest versions to keep.", show_default="10")
    ] = None,
) -> None:
    """Delete old bundles, but never one in use or the one that a rollback needs."""
    from stream_app.operations.rollout import prune as prune_versions
    from stream_app.store.audit import operator_name
    from stream_app.store.stores import Stores

    pruned = prune_versions(Stores(settings), operator_name(), keep or settings.keep_bundles)
    print(f"Pruned versions {', '.join(map(str, pruned))}." if pruned else "Nothing to prune.")
