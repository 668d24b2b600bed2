"""Reads the store for training, in pages, so that no transaction is long."""

from dataclasses import dataclass
from itertools import batched

import numpy as np
import polars as pl

from engine.arrays import Ints
from engine.history.history import full_context
from engine.log import DETAIL_COLUMNS, EVENT_COLUMNS, Log
from engine.training.progress import Progress
from schemas.event_types import EventTypes
from schemas.fields import wall_clock_ms
from stream_app.store.block_format import ABSENT
from stream_app.store.details import decode_details
from stream_app.store.dialects import as_json
from stream_app.store.event_columns import event_columns
from stream_app.store.log_extent import Extent, log_extent
from stream_app.store.stores import Stores
from stream_app.store.user_events import UserRow

_EVENTS_AT_ONCE, _USERS_AT_ONCE = 100_000, 2000
_SCHEMA = pl.Schema({"arrival": pl.Int64} | dict(EVENT_COLUMNS) | {"details": pl.String})
_MOMENT = ["timestamp", "arrival"]
_DAY_MS = 86_400_000


@dataclass(frozen=True)
class Caps:
    """Each keeps the newest: events by their time, users by their last event's."""

    days: float | None = None
    events: int | None = None
    users: int | None = None


NO_CAPS = Caps()


def read_log(stores: Stores, progress: Progress, last: int) -> Log:
    """The events up to the arrival number `last`, and the catalogue."""
    return read_capped_log(stores, progress, last, NO_CAPS)[0]


def read_capped_log(stores: Stores, progress: Progress, last: int, caps: Caps) -> tuple[Log, Ints]:
    """With each event's arrival number. At most half as many again as the cap are ever held."""
    since_ms = 0
    if caps.days is not None:
        now_ms = min(wall_clock_ms(), stores.events.newest_timestamp())
        since_ms = max(0, round(now_ms - caps.days * _DAY_MS))
    extent = log_extent(stores.database, last, since_ms, caps.events, caps.users)
    since_ms, pages, kept = extent.since_ms, _pages(extent), _SCHEMA.to_frame()
    for number, user_ids in enumerate(pages, 1):
        page = _frame(stores.events.by_user.rows(user_ids, since_ms))
        kept = kept.vstack(page.filter(pl.col("timestamp") >= since_ms, pl.col("arrival") <= last))
        if caps.events and len(kept) > 1.5 * caps.events:
            kept = _within(kept, caps)
            if len(kept) == caps.events:
                since_ms = kept.select(pl.col("timestamp").min()).item()
        progress("Reading the store", number / len(pages))
    kept = _without_doubles(_within(kept, caps)).sort("arrival", "user_id")
    users = stores.catalogue.users(kept["user_id"].unique().sort().to_list())
    detailed = _with_detail_columns(kept.drop("arrival"), stores.events.types)
    return Log(detailed, stores.catalogue.all_items(), users), kept["arrival"].to_numpy()


def _pages(extent: Extent) -> list[tuple[str, ...]]:
    groups = extent.users.group_by(pl.col("size").cum_sum() // _EVENTS_AT_ONCE, maintain_order=True)
    return [page for _, own in groups for page in batched(own["user_id"], _USERS_AT_ONCE)]


def _frame(rows: list[UserRow]) -> pl.DataFrame:
    owners, numbers, item_ids, details = event_columns(
        [row.bodies for row in rows], [row.loose for row in rows]
    )
    column = {name: np.ascontiguousarray(numbers[name]) for name in numbers.dtype.names or ()}
    frame = pl.DataFrame(
        {
            "arrival": column["arrival"],
            "user_id": pl.Series([row.user_id for row in rows], dtype=pl.String).gather(owners),
            "item_id": pl.Series(item_ids, dtype=pl.String),
            "type": column["type"],
            "timestamp": column["time"],
            "watch_ms": column["watch_ms"],
            "duration_ms": column["duration_ms"],
            "details": pl.Series(details, dtype=pl.String).gather(column["details"]),
        }
    )
    return frame.cast(_SCHEMA).with_columns(pl.col("watch_ms", "duration_ms").replace(ABSENT, None))


def _without_doubles(kept: pl.DataFrame) -> pl.DataFrame:
    """An identify between two pages can move events that were read to a user who is read next."""
    shares_arrival = pl.col("arrival").is_duplicated()
    is_first = pl.struct(*_MOMENT, "item_id", "type").is_first_distinct()
    suspects = kept.filter(shares_arrival)
    return pl.concat([kept.filter(~shares_arrival), suspects.filter(is_first)])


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
        latest = kept.group_by("user_id").agg(pl.col(_MOMENT).max())
        kept = kept.join(latest.top_k(caps.users, by=_MOMENT), "user_id", how="semi")
    if caps.events and len(kept) > caps.events:
        kept = kept.top_k(caps.events, by=_MOMENT)
    return kept
