"""Commands on the store."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from schemas.errors import StreamrecError
from stream_app.cli import options
from stream_app.cli.options import STORE, assignments, with_settings

if TYPE_CHECKING:
    from stream_app.ingest.records import FileReader
    from stream_app.settings import Settings


@with_settings(*STORE)
def import_files(
    settings: "Settings",
    files: Annotated[list[Path], typer.Argument(help="CSV, TSV, JSON Lines or Parquet.")],
    kind: options.KindFlag = "events",
    column: options.ColumnFlags = None,
    event_type: options.TypeFlag = None,
    in_order: options.InOrderFlag = False,
    encoding: options.EncodingFlag = options.UTF_8,
    date_order: options.DateOrderFlag = None,
) -> None:
    """Load files into the store. Loading one twice changes nothing."""
    from stream_app.cli.output import printable, progress_bars
    from stream_app.ingest.importer import import_file
    from stream_app.ingest.records import FileReader, ReadOptions
    from stream_app.store.stores import Stores

    reading = ReadOptions(
        assignments(column, "--column"), event_type, 0 if in_order else None, encoding, date_order
    )
    stores = Stores(settings)
    for path in files:
        with progress_bars() as progress:
            reader = FileReader(path, reading, partial(progress, f"Importing {path.name}"))
            stored = import_file(stores, reader, kind)
        tally = reader.tally
        by_type = ", ".join(f"{count:,} {name}" for name, count in stored.items())
        summary = f"{path}: stored {stored.total():,} {kind}"
        summary += f" ({by_type})" if kind == "events" and stored else ""
        summary += f", {tally.valid - stored.total():,} already there, {tally.rejected:,} rejected"
        if tally.numbered:
            summary += (
                f"; {tally.numbered:,} identical rows were numbered and count as separate events"
            )
        print(printable(summary))
        report_rejections(reader)


def report_rejections(reader: "FileReader") -> None:
    from stream_app.cli.output import note

    tally = reader.tally
    for rejection in tally.rejections:
        note(f"{reader.path}: rejected {rejection}")
    if more := tally.rejected - len(tally.rejections):
        note(f"{reader.path}: rejected {more:,} more rows")


@with_settings(*STORE)
def show_user(settings: "Settings", user: str, as_json: options.AsJson = False) -> None:
    """Print all that is stored of a user."""
    import msgspec

    from stream_app.cli.output import print_json, print_table, time_text
    from stream_app.store.stores import Stores

    stores = Stores(settings)
    user = user_id_argument(user)
    (history,), events = stores.events.histories([user]), stores.events.events_of(user)
    if as_json:
        messages = [
            msgspec.structs.replace(each.to_message(), timestamp=each.timestamp) for each in events
        ]
        print_json(
            [
                {
                    "user_id": user,
                    "sequence": history.sequence,
                    "attributes": history.attributes,
                    "events": messages,
                }
            ]
        )
        return
    titles = stores.catalogue.titles(set(history.item_ids))
    profile = "".join(f", {name}={value}" for name, value in history.attributes.items())
    print_table(
        f"user {user}: {len(events):,} events{profile}",
        ["time (UTC)", "type", "item", "title", "watch_ms", "duration_ms", "event_id"],
        (
            (
                time_text(e.timestamp),
                e.type.label,
                e.item_id,
                titles.get(e.item_id),
                e.watch_ms,
                e.duration_ms,
                e.event_id,
            )
            for e in events
        ),
    )


def user_id_argument(text: str) -> str:
    from schemas.fields import parse_id

    if not text or text != text.encode(errors="replace").decode():
        raise StreamrecError(f"{text!r} is not a user id")
    return parse_id(text, "the user id")


@with_settings(*STORE)
def migrate(settings: "Settings") -> None:
    """Create the database's tables, or upgrade them to this release."""
    from stream_app.store.database import Database

    database = Database(settings)
    database.migrate()
    print(f"The database is at schema {database.revision()}.")
