"""Finds whose events a capped log has, and from when, by the blocks' summaries alone."""

from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from stream_app.store.database import Database
from stream_app.store.tables import event_blocks, events

_PAGE = 50_000
# A piece is a block, or a loose event.
_PIECES = pl.Schema(
    {"user_id": pl.String} | dict.fromkeys(("first_ms", "last_ms", "arrival", "size"), pl.Int64)
)
_MOMENT = ["last_ms", "arrival"]


class Extent(NamedTuple):
    since_ms: int
    users: pl.DataFrame  # the latest first, each with about the `size` that is to be read


def log_extent(
    database: Database, last: int, since_ms: int, max_events: int | None, max_users: int | None
) -> Extent:
    """Walks back in time until a cap is certainly reached, by events up to the arrival `last`."""
    # The loose events come first, so that one which is packed meanwhile is not missed.
    pieces = _loose_pieces(database, last, since_ms, max_events)
    own = event_blocks.c
    query = sa.select(own.user_id, own.first_ms, own.last_ms, own.last_arrival, own.size)
    page = query = query.order_by(own.last_ms.desc(), own.last_arrival.desc()).limit(_PAGE)
    while len(found := _frame(database.columns(page.where(own.last_ms >= since_ms)))):
        pieces = pieces.vstack(found)
        end_ms, end_arrival = found.bottom_k(1, by=_MOMENT).select(_MOMENT).row(0)
        walked = pieces.filter(pl.col("last_ms") >= end_ms, pl.col("arrival") <= last)
        if max_events and walked["size"].sum() >= max_events:
            since_ms = max(since_ms, _start_of_latest(walked, max_events))
            if since_ms >= end_ms:
                break
        if max_users and len(walked) >= max_users and walked["user_id"].n_unique() >= max_users:
            break
        page = query.where(sa.tuple_(own.last_ms, own.last_arrival) < (end_ms, end_arrival))
    pieces = pieces.filter(pl.col("last_ms") >= since_ms)
    users = pieces.group_by("user_id").agg(pl.col(_MOMENT).max(), pl.col("size").sum())
    return Extent(since_ms, users.sort(_MOMENT, descending=True).select("user_id", "size"))


def _loose_pieces(
    database: Database, last: int, since_ms: int, max_events: int | None
) -> pl.DataFrame:
    own, pieces = events.c, _PIECES.to_frame()
    times = own.timestamp.label("first_ms"), own.timestamp.label("last_ms")
    query = sa.select(own.user_id, *times, own.arrival, sa.literal(1).label("size"))
    query = query.order_by(own.arrival.desc()).limit(_PAGE)
    while True:
        page = query.where(own.arrival <= last, own.timestamp >= since_ms)
        if len(found := _frame(database.columns(page))) < _PAGE:
            return pieces.vstack(found)
        # Other events may share the page's last number, so the next page starts with it.
        last = found.select(pl.col("arrival").min()).item()
        pieces = pieces.vstack(found.filter(pl.col("arrival") > last))
        if max_events and len(pieces) > 1.5 * max_events:
            pieces = pieces.top_k(max_events, by=_MOMENT)
            since_ms = pieces.select(pl.col("last_ms").min()).item()


def _start_of_latest(pieces: pl.DataFrame, count: int) -> int:
    """Returns a time from which on the pieces have at least so many events."""
    newest_first = pieces.select("first_ms", "size").sort("first_ms", descending=True)
    return int(newest_first.filter(pl.col("size").cum_sum() >= count)["first_ms"][0])


def _frame(columns: list[list[object]]) -> pl.DataFrame:
    return pl.DataFrame(columns, _PIECES, orient="col")
