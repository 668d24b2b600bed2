"""Reads the newest events of all users, from the loose rows and as few blocks as it can."""

import heapq
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from engine.arrays import Array, Ints
from engine.history.interactions import Interactions
from engine.search.trending_sample import ANY_TIME, WINDOW_EVENTS
from schemas.fields import wall_clock_ms
from stream_app.store.database import Database
from stream_app.store.event_columns import event_columns
from stream_app.store.tables import IS_ENGAGEMENT, event_blocks, events

_MOST_SCANNED = 500_000  # loose events, in search of other users'
_FIRST_PAGE, _LARGEST_PAGE = 16, 2048
_INTERACTIONS = sa.select(*events.c["user_id", "item_id", "timestamp", "arrival"])
_BODIES = sa.select(event_blocks.c.user_id, event_blocks.c.body)
_ROW_MOMENT = events.c["timestamp", "arrival"]
_BLOCK_MOMENT = event_blocks.c["last_ms", "last_arrival"]
_Query = sa.Select[*tuple[Any, ...]]


class _Found(NamedTuple):
    user_ids: Array
    item_ids: Array
    times: Ints
    arrivals: Ints

    @classmethod
    def in_columns(cls, columns: list[list[Any]]) -> _Found:
        kinds = (object, object, np.int64, np.int64)
        return cls(*map(np.array, columns, kinds, strict=True))

    @classmethod
    def in_blocks(cls, rows: list[Any]) -> _Found:
        owners, numbers, item_ids, _ = event_columns([row.body for row in rows])
        user_ids = np.array([row.user_id for row in rows], object)[owners]
        return cls(user_ids, np.array(item_ids, object), numbers["time"], numbers["arrival"])

    def take(self, places: Array) -> _Found:
        return _Found(*(column[places] for column in self))

    def joined(self, other: _Found) -> _Found:
        return _Found(*map(np.concatenate, zip(self, other, strict=True)))

    def latest(self, count: int) -> _Found:
        """Returns the oldest first."""
        return self.take(np.lexsort((self.arrivals, self.times))[-count:])

    def interactions(self) -> Interactions:
        times = np.minimum(self.times, wall_clock_ms())
        return Interactions(self.user_ids.tolist(), self.item_ids.tolist(), times)


class NewestEvents:
    """An event that is packed during a read may be seen twice, which its readers do not mind."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def last_arrival(self) -> int:
        return self._greatest(
            sa.select(sa.func.max(events.c.arrival)),
            sa.select(sa.func.max(event_blocks.c.last_arrival)),
        )

    def newest_timestamp(self) -> int:
        return self._greatest(
            sa.select(sa.func.max(events.c.timestamp)).where(IS_ENGAGEMENT),
            sa.select(sa.func.max(event_blocks.c.last_ms)).where(IS_ENGAGEMENT),
        )

    def count_between(self, after: int, last: int, at_most: int) -> int:
        """Takes arrival numbers."""
        loose = sa.select(events.c.arrival).where(events.c.arrival.between(after + 1, last))
        count = len(self._database.columns(loose.limit(at_most))[0])
        pages = self._blocks_arrived_after(after)
        while count < at_most and (rows := next(pages, None)):
            arrivals = _Found.in_blocks(rows).arrivals
            count += int(np.count_nonzero((arrivals > after) & (arrivals <= last)))
        return min(count, at_most)

    def interactions_between(self, after: int, last: int, count: int) -> Interactions:
        """Takes arrival numbers. Returns so many of the last to arrive, the oldest first."""
        loose = _INTERACTIONS.where(IS_ENGAGEMENT, events.c.arrival.between(after + 1, last))
        loose = loose.order_by(events.c.arrival.desc()).limit(count)
        found = _Found.in_columns(self._database.columns(loose))
        pages = self._blocks_arrived_after(after, IS_ENGAGEMENT)
        while len(found.times) < count and (rows := next(pages, None)):
            packed = _Found.in_blocks(rows)
            found = found.joined(packed.take((packed.arrivals > after) & (packed.arrivals <= last)))
        return found.latest(count).interactions()

    def latest_interactions(
        self, count: int, until_ms: int = ANY_TIME, without_users: Collection[str] = ()
    ) -> Interactions:
        """Returns the newest by time, the oldest first."""
        loose = _INTERACTIONS.where(IS_ENGAGEMENT, events.c.timestamp <= until_ms)
        loose = loose.order_by(*map(sa.desc, _ROW_MOMENT))
        blocks = _BODIES.where(IS_ENGAGEMENT, event_blocks.c.first_ms <= until_ms)
        if without_users:
            scanned = loose.limit(_MOST_SCANNED).subquery()
            loose = sa.select(scanned).where(scanned.c.user_id.not_in(without_users))
            loose = loose.order_by(scanned.c.timestamp.desc(), scanned.c.arrival.desc())
            blocks = blocks.where(event_blocks.c.user_id.not_in(without_users))
        found = _Found.in_columns(self._database.columns(loose.limit(count))).latest(count)

        def oldest() -> tuple[int, int]:
            is_full = len(found.times) == count
            return (int(found.times[0]), int(found.arrivals[0])) if is_full else (0, 0)

        blocks = blocks.where(event_blocks.c.last_ms >= oldest()[0])
        for rows in self._pages(blocks, _BLOCK_MOMENT) if until_ms >= 0 else ():
            packed = _Found.in_blocks(rows)
            is_wanted = (packed.times >= oldest()[0]) & (packed.times <= until_ms)
            found = found.joined(packed.take(is_wanted)).latest(count)
            if (rows[-1].last_ms, rows[-1].last_arrival) < oldest():
                break
        return found.interactions()

    def recent_users(self, count: int, pages: int | None = None) -> list[str]:
        """By their last positive event, the latest first."""

        def walk(user_id: sa.ColumnElement[str], moment: Any) -> Iterator[Any]:
            for rows in self._pages(sa.select(user_id).where(IS_ENGAGEMENT), moment):
                yield from rows

        walks = walk(events.c.user_id, _ROW_MOMENT), walk(event_blocks.c.user_id, _BLOCK_MOMENT)
        found: dict[str, None] = {}
        newest_first = heapq.merge(*walks, key=lambda row: row[1:], reverse=True)
        for row in islice(newest_first, pages and pages * WINDOW_EVENTS):
            if len(found) >= count:
                break
            found[row.user_id] = None
        return list(found)

    def _greatest(self, *queries: _Query) -> int:
        with self._database.reading() as connection:
            found = connection.execute(sa.select(*(each.scalar_subquery() for each in queries)))
            return int(max(filter(None, found.one()), default=0))

    def _blocks_arrived_after(self, arrival: int, *only: sa.TextClause) -> Iterator[list[Any]]:
        query = _BODIES.where(event_blocks.c.last_arrival > arrival, *only)
        return self._pages(query, [event_blocks.c.last_arrival])

    def _pages(self, query: _Query, order: Any) -> Iterator[list[Any]]:
        """Yields ever larger pages of the rows, from the highest down, with the order's columns."""
        page = query = query.add_columns(*order).order_by(*map(sa.desc, order))
        size = _FIRST_PAGE
        while True:
            with self._database.reading() as connection:
                rows = list(connection.execute(page.limit(size)).all())
            if rows:
                yield rows
            if len(rows) < size:
                return
            page = query.where(sa.tuple_(*order) < sa.tuple_(*rows[-1][-len(order) :]))
            size = min(2 * size, _LARGEST_PAGE)
