"""Upkeep of the database."""

import time
from typing import TYPE_CHECKING

from schemas.errors import StreamrecError
from stream_app.cli.options import STORE, with_settings

if TYPE_CHECKING:
    from stream_app.settings import Settings

# A migration job gets the environment of the other processes, but not their settings file.
_DATABASE = ("home", "database_url", "database_url_file", "allow_sqlite", "log_level")
_REPORT_SECONDS = 10


@with_settings(*STORE, only=_DATABASE)
def migrate(settings: Settings) -> None:
    """Create the database's tables, or upgrade them. An interrupted upgrade goes on from there."""
    from stream_app.cli.output import note
    from stream_app.store.conversion import convert_events
    from stream_app.store.database import Database

    next_report = 0.0

    def report(done: int, total: int) -> None:
        nonlocal next_report
        if done >= total or time.monotonic() >= next_report:
            note(f"Packed {done:,} of {total:,} events.")
            next_report = time.monotonic() + _REPORT_SECONDS

    database = Database(settings)
    database.migrate()
    convert_events(database, report)
    print(f"The database is at schema {database.revision()}.")


@with_settings(*STORE)
def expire(settings: Settings) -> None:
    """Delete the events that are past their retention now. Workers do it every six hours."""
    from stream_app.store import retention
    from stream_app.store.stores import Stores

    if not any(age for _, age in settings.retention):
        raise StreamrecError('no retention is set, as in `impression = "30d"` under [retention]')
    deleted = retention.expire(Stores(settings), settings.retention)
    by_type = ", ".join(f"{count:,} {name}" for name, count in deleted.items())
    print(f"Deleted {deleted.total():,} events" + (f" ({by_type})." if deleted else "."))
