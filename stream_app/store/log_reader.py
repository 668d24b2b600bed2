"""Reads the store for training, in pages, so that no transaction is long."""

import polars as pl
import sqlalchemy as sa

from engine.log import EVENT_COLUMNS, Log
from engine.training.progress import Progress
from stream_app.store.catalogue import CatalogueStore
from stream_app.store.database import Database
from stream_app.store.events import EventStore
from stream_app.store.tables import events

_PAGE = 100_000


def read_log(database: Database, progress: Progress, last: int) -> Log:
    """The events up to the arrival number `last`, and the catalogue."""
    store, catalogue = EventStore(database), CatalogueStore(database)
    schema = pl.Schema({"id": pl.Int64} | dict(EVENT_COLUMNS))
    query = sa.select(*(events.c[name] for name in schema)).order_by(events.c.id).limit(_PAGE)
    pages, after = [schema.to_frame()], 0
    while (columns := store.columns(query.where(events.c.id > after, events.c.id <= last)))[0]:
        pages.append(pl.DataFrame(columns, schema, orient="col").sort("id"))
        after = pages[-1]["id"][-1]
        progress("Reading the store", after / last)
    return Log(pl.concat(pages).drop("id"), catalogue.items(), catalogue.users())
