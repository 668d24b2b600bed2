"""Packs the events of schema 0001, which the migration has set aside.

Each page commits together with the place that it reached, so a run that is killed loses nothing.
"""

from collections.abc import Callable
from functools import partial
from itertools import starmap

import sqlalchemy as sa

from stream_app.store.blocks import Blocks
from stream_app.store.database import CONVERSION, Database
from stream_app.store.stored_event import StoredEvent
from stream_app.store.user_rows import UserRows

_PAGE = 20_000
_NAMES = "user_id identity item_id type timestamp id watch_ms duration_ms".split()
_OLD = sa.table("events_0001", *map(sa.column, _NAMES))
_KEY = (_OLD.c.user_id, _OLD.c.identity)


def convert_events(database: Database, report: Callable[[int, int], None]) -> None:
    """Tells `report` how many events are packed, and of how many. Several processes may run it."""
    with database.writing() as connection:
        if not _is_unfinished(database, connection):
            return
        total = connection.execute(sa.select(sa.func.count()).select_from(_OLD)).scalar_one()
    convert_page = partial(_convert_page, database, UserRows(database), Blocks(database))
    while (done := database.write_with_retries(convert_page)) is not None:
        report(done, total)


def _is_unfinished(database: Database, connection: sa.Connection) -> bool:
    database.dialect.lock_schema(connection)
    return sa.inspect(connection).has_table(CONVERSION.name)


def _convert_page(
    database: Database, user_rows: UserRows, blocks: Blocks, connection: sa.Connection
) -> int | None:
    """Returns the number of events so far, or None if there were no more."""
    if not _is_unfinished(database, connection):
        return None
    *place, done = connection.execute(sa.select(CONVERSION)).one()
    page = sa.select(_OLD).where(sa.tuple_(*_KEY) > sa.tuple_(*place)).order_by(*_KEY).limit(_PAGE)
    if not (old := list(starmap(StoredEvent, connection.execute(page).all()))):
        for table in (_OLD, CONVERSION):
            connection.exec_driver_sql(f"DROP TABLE {table.name}")
        return None
    with user_rows.locked(connection, {event.user_id for event in old}) as changes:
        blocks.add(connection, old, changes)
    reached = {"user_id": old[-1].user_id, "identity": old[-1].identity, "events": done + len(old)}
    connection.execute(CONVERSION.update().values(reached))
    return int(done + len(old))
