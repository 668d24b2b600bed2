"""Takedowns."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from schemas.errors import StreamrecError
from stream_app.cli import options
from stream_app.cli.options import KAFKA, STORE, given_ids, with_settings

if TYPE_CHECKING:
    from stream_app.settings import Settings
    from stream_app.store.stores import Stores

Items = Annotated[list[str] | None, typer.Argument(help="Item ids.")]
IdFile = Annotated[Path | None, typer.Option(help="Or a file with an id on each line.")]


@with_settings(*STORE, *KAFKA)
def block(
    settings: Settings,
    items: Items = None,
    file: IdFile = None,
    republish: options.RepublishFlag = False,
    users: options.RecentUsersFlag = options.RECENT_USERS,
    rate: options.RepublishRateFlag = options.REPUBLISH_RATE,
) -> None:
    """Keep items out of every new list. Returns when every live worker and API has them."""
    from stream_app.cli.lists import republish_recent
    from stream_app.store.stores import Stores

    _set_blocked(stores := Stores(settings), given_ids(items, file, "item"), True)
    if republish:
        republish_recent(settings, stores, users, rate)


@with_settings(*STORE)
def unblock(settings: Settings, items: Items = None, file: IdFile = None) -> None:
    """Let blocked items into lists again."""
    from stream_app.store.stores import Stores

    _set_blocked(Stores(settings), given_ids(items, file, "item"), False)


@with_settings(*STORE)
def blocked(settings: Settings) -> None:
    """List the blocked items."""
    from stream_app.cli.output import printable
    from stream_app.store.stores import Stores

    for item_id in Stores(settings).catalogue.blocked():
        print(printable(item_id))


def _set_blocked(stores: Stores, item_ids: list[str], is_blocked: bool) -> None:
    from stream_app.cli.output import note
    from stream_app.operations.waiting import wait_for_workers

    stores.catalogue.set_blocked(item_ids, is_blocked)
    revision = stores.revisions().catalogue
    if behind := wait_for_workers(stores, lambda report: report.catalogue >= revision):
        raise StreamrecError(f"the change is stored, but {', '.join(behind)} has not applied it")
    print(f"{'Blocked' if is_blocked else 'Unblocked'} {len(item_ids):,} items.", flush=True)
    if unknown := sorted(
        set(item_ids) - {item.item_id for item in stores.catalogue.items(item_ids)}
    ):
        note(f"The catalogue has no record of {', '.join(unknown):.200}.")
