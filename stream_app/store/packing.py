"""Packs loose events into blocks once they have aged."""

from collections.abc import Callable, Iterator
from functools import partial

import sqlalchemy as sa

from stream_app.store.database import Database
from stream_app.store.stores import Stores
from stream_app.store.tables import IS_ENGAGEMENT, counters, events

# The newest positive events stay loose at any age, since trending reads those quicker as rows.
KEPT_LOOSE = 100_000
LOOSE_FOR_US = 3_600_000_000  # which is as far back as trending looks on a busy site
_PAGE = 500
_EVERY_MS = 60_000


def claim_packing(stores: Stores) -> bool:
    """True for one caller in each period."""
    return stores.claim(counters.c.packing_ms, _EVERY_MS)


def pack_old_events(
    stores: Stores, age_us: int = LOOSE_FOR_US, go_on: Callable[[], bool] = lambda: True
) -> int:
    """Packs events that arrived so long ago, and returns their number.

    A user has their turn when one event is twice as old, so not again for each later one.
    """
    database, moment, packed = stores.database, events.c["timestamp", "arrival"], 0
    newest = sa.select(*moment).where(IS_ENGAGEMENT).order_by(*map(sa.desc, moment))
    with database.reading() as connection:
        horizon = connection.execute(newest.offset(KEPT_LOOSE).limit(1)).first() or (-1, 0)
    now_us = database.now_us()
    may_go = sa.or_(sa.text(f"NOT {IS_ENGAGEMENT}"), sa.tuple_(*moment) <= sa.tuple_(*horizon))
    is_old = may_go & (events.c.arrival <= now_us - age_us)
    for user_ids in owners_of_loose(database, may_go & (events.c.arrival <= now_us - 2 * age_us)):
        if not go_on():
            break
        packed += database.write_with_retries(partial(_pack, stores, user_ids, is_old))
    return packed


def pack_after_import(stores: Stores, imported: int) -> None:
    """Leaves a large import as small as it can be, with or without a worker to do that later."""
    if imported < KEPT_LOOSE:
        return
    pack_old_events(stores, age_us=0)
    if not stores.deployments.live_workers():  # which would have to wait for the table
        with stores.database.reading() as connection:
            stores.database.dialect.shrink(connection, events)


def owners_of_loose(database: Database, condition: sa.ColumnElement[bool]) -> Iterator[set[str]]:
    """Yields pages of the users who have such loose events. The caller removes each page's."""
    query = sa.select(events.c.user_id, events.c.arrival).where(condition)
    page = query = query.order_by(events.c.arrival).limit(_PAGE)
    while True:
        user_ids, arrivals = database.columns(page)
        if not user_ids:
            return
        yield set(user_ids)
        page = query.where(events.c.arrival >= max(arrivals))


def _pack(
    stores: Stores, user_ids: set[str], is_old: sa.ColumnElement[bool], connection: sa.Connection
) -> int:
    with stores.user_rows.locked(connection, user_ids) as changes:
        taken = stores.event_tables.take_rows(connection, user_ids, changes, is_old)
        stores.event_tables.blocks.add(connection, taken, changes)
    return len(taken)
