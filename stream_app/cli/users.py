"""Commands on what is stored of users."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_app.cli import options
from stream_app.cli.options import KAFKA, STORE, given_ids, with_settings

if TYPE_CHECKING:
    from stream_app.settings import Settings


@with_settings(*STORE)
def show(settings: Settings, user: str, as_json: options.AsJson = False) -> None:
    """Print all that is stored of a user, under any of their ids."""
    from msgspec.structs import replace

    from stream_app.cli.output import print_json, print_table, time_text
    from stream_app.store.stores import Stores

    stores, (user,) = Stores(settings), given_ids([user], None, "user")
    (history,) = stores.events.histories([user])
    user, events = history.user_id, stores.events.events_of(history.user_id)
    aliases = sorted(stores.identities.of([user]).aliases_of(user))
    if as_json:
        messages = [replace(each.to_message(), timestamp=each.timestamp) for each in events]
        profile = {"user_id": user, "sequence": history.sequence, "attributes": history.attributes}
        print_json(
            [profile | ({"previous_ids": aliases} if aliases else {}) | {"events": messages}]
        )
        return
    titles = stores.catalogue.titles({event.item_id for event in events})
    attributes = "".join(f", {name}={value}" for name, value in history.attributes.items())
    also = f" (also {', '.join(aliases)})" if aliases else ""
    print_table(
        f"user {user}{also}: {len(events):,} events{attributes}",
        ["time (UTC)", "type", "item", "title", "watch_ms", "duration_ms", "event_id"],
        (
            (
                time_text(e.timestamp),
                e.label,
                e.item_id,
                titles.get(e.item_id),
                e.watch_ms,
                e.duration_ms,
                e.event_id,
            )
            for e in events
        ),
    )


@with_settings(*STORE, *KAFKA)
def forget(
    settings: Settings,
    users: Annotated[list[str] | None, typer.Argument(help="User ids.")] = None,
    file: Annotated[Path | None, typer.Option(help="Or a file with an id on each line.")] = None,
) -> None:
    """Erase users. A replay or an import of their earlier events does not bring them back."""
    from stream_app.cli.output import note
    from stream_app.operations import erasure
    from stream_app.store.stores import Stores

    user_ids, stores = given_ids(users, file, "user"), Stores(settings)
    known = sum(map(bool, stores.events.revisions(user_ids).values()))
    result = erasure.forget(settings, stores, user_ids)
    unknown = (
        f" Nothing was stored of {len(user_ids) - known:,} of them."
        if known < len(user_ids)
        else ""
    )
    print(f"Forgot {len(user_ids):,} users and their {result.events:,} events.{unknown}")
    if others := len(result.ids.difference(user_ids)):
        print(f"That includes {others:,} other ids that were joined with theirs.")
    if result.tombstones.topics:
        print(f"Published tombstones to {' and '.join(result.tombstones.topics)}.")
    if result.tombstones.left:
        left = " and ".join(result.tombstones.left)
        note(f"These settings do not reach {left}. A worker that does will publish the tombstones.")
    if result.kafka_failure:
        note(f"A worker will publish the tombstones, since this failed: {result.kafka_failure}")
    if result.workers_behind:
        note(f"Not yet dropped from the memory of {', '.join(result.workers_behind)}.")
