"""Counts the events that name a surface or a list, over all workers."""

from collections import Counter
from itertools import groupby

import msgspec
import sqlalchemy as sa

from stream_app.store.database import Database
from stream_app.store.tables import surface_events as table

_PAIRS_KEPT = 500  # of a surface and an arm, so that a field full of ids cannot fill the table
_PAIRS_SHOWN = 40

SurfaceEvents = Counter[tuple[str, str, str]]
"""By the surface, the model's version or `trending`, and the event's type."""


class SurfaceQuality(msgspec.Struct):
    surface: str
    arm: str
    events: dict[str, int]  # by type
    last_ms: int


class SurfaceQualityStore:
    def __init__(self, database: Database) -> None:
        self._database, self._now_ms = database, database.dialect.now_ms

    def add(self, counts: SurfaceEvents) -> None:
        rows = [
            {
                "surface": surface,
                "arm": arm,
                "type": label,
                "events": count,
                "last_ms": self._now_ms,
            }
            for (surface, arm, label), count in sorted(counts.most_common(2 * _PAIRS_KEPT))
        ]
        insert = self._database.dialect.insert(table).values(rows)
        summed = {
            "events": table.c.events + insert.excluded.events,
            "last_ms": insert.excluded.last_ms,
        }
        with self._database.writing() as connection:
            connection.execute(
                insert.on_conflict_do_update(index_elements=table.primary_key, set_=summed)
            )
            connection.execute(table.delete().where(~_is_among_latest(_PAIRS_KEPT)))

    def latest(self) -> list[SurfaceQuality]:
        """Returns them by surface, each with its latest arm first."""
        query = sa.select(table).where(_is_among_latest(_PAIRS_SHOWN)).order_by(*table.primary_key)
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        found = []
        for (surface, arm), group in groupby(rows, lambda row: (row.surface, row.arm)):
            own = list(group)
            events = {row.type: row.events for row in own}
            found.append(SurfaceQuality(surface, arm, events, max(row.last_ms for row in own)))
        return sorted(found, key=lambda each: (each.surface, -each.last_ms))


def _is_among_latest(pairs: int) -> sa.ColumnElement[bool]:
    other = table.alias()
    pair = other.c.surface, other.c.arm
    latest_first = sa.func.max(other.c.last_ms).desc(), sa.func.sum(other.c.events).desc()
    latest = sa.select(*pair).group_by(*pair).order_by(*latest_first).limit(pairs)
    return sa.tuple_(table.c.surface, table.c.arm).in_(latest)
