"""Reads the store for training, in pages, so that no transaction is long."""

from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from engine.arrays import Ints
from engine.history.history import full_context
from engine.log import DETAIL_COLUMNS, EVENT_COLUMNS, Log
from engine.training.progress import Progress
from schemas.event_types import EventTypes
from schemas.fields import wall_clock_ms
from stream_app.store.details import decode_details
from stream_app.store.dialects import as_json
from stream_app.store.stores import Stores
from stream_app.store.tables import events

_PAGE = 100_000
_SCHEMA = pl.Schema({"id": pl.Int64} | dict(EVENT_COLUMNS) | {"details": pl.String})
_DAY_MS = 86_400_000


@dataclass(frozen=True)
class Caps:
    """Each keeps the newest: events by their time, users by their last event's."""

    days: float | None = None
    events: int | None = None
    users: int | None = None


def read_log(stores: Stores, progress: Progress, last: int) -> Log:
    """The events up to the arrival number `last`, and the catalogue."""
    return read_capped_log(stores, progress, last, Caps())[0]


def read_capped_log(stores: Stores, progress: Progress, last: int, caps: Caps) -> tuple[Log, Ints]:
    """With each event's arrival number. At most half as many again as the cap are ever held."""
    since_ms = 0
    if caps.days is not None:
        now_ms = min(wall_clock_ms(), stores.events.newest_timestamp())
        since_ms = max(0, round(now_ms - caps.days * _DAY_MS))
    query = sa.select(*(events.c[name] for name in _SCHEMA))
    kept = _SCHEMA.to_frame()
    # The latest arrivals first, so that the database can soon leave out what is too old.
    for end in range(last, 0, -_PAGE):
        page = query.where(
            events.c.id.between(end - _PAGE + 1, end), events.c.timestamp >= since_ms
        )
        kept = kept.vstack(pl.DataFrame(stores.events.columns(page), _SCHEMA, orient="col"))
        if caps.events and len(kept) > 1.5 * caps.events:
            kept = _within(kept, caps)
            if len(kept) == caps.events:
                since_ms = kept.select(pl.col("timestamp").min()).item()
        progress("Reading the store", min(1, (last - end + _PAGE) / last))
    kept = _within(kept, caps).sort("id")
    users = stores.catalogue.users(kept["user_id"].unique().sort().to_list())
    detailed = _with_detail_columns(kept.drop("id"), stores.events.types)
    return Log(detailed, stores.catalogue.all_items(), users), kept["id"].to_numpy()


def _with_detail_columns(stored: pl.DataFrame, types: EventTypes) -> pl.DataFrame:
    """Also gives each event of a declared type the signal that it has by today's declaration."""
    texts = stored["details"].drop_nulls().unique().to_list()
    rows = []
    for text, own in zip(texts, map(decode_details, texts), strict=True):
        declaration, context = (
            types.declared.get(own.name or ""),
            full_context(own.context, own.surface),
        )
        signal = declaration.signal_of(own.value) if declaration else None
        rows.append((text, signal, own.name, own.value, as_json(context) if context else None))
    schema = pl.Schema({"details": pl.String(), "signal": EVENT_COLUMNS["type"], **DETAIL_COLUMNS})
    details = pl.DataFrame(rows, schema, orient="row")
    joined = stored.join(details, "details", how="left", maintain_order="left")
    return joined.with_columns(type=pl.coalesce("signal", "type")).drop("details", "signal")


def _within(kept: pl.DataFrame, caps: Caps) -> pl.DataFrame:
    if caps.users and kept["user_id"].n_unique() > caps.users:
        latest = kept.group_by("user_id").agg(pl.col("timestamp", "id").max())
        kept = kept.join(latest.top_k(caps.users, by=["timestamp", "id"]), "user_id", how="semi")
    if caps.events and len(kept) > caps.events:
        kept = kept.top_k(caps.events, by=["timestamp", "id"])
    return kept
