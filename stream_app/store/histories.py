"""Loads users' histories."""

from array import array
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from engine.features import DISLIKE, NOT_WATCHED
from engine.history.history import History
from schemas import limits
from stream_app.store.database import Database
from stream_app.store.dialects import rows_parameter
from stream_app.store.tables import events, users

_TYPE_BITS = 3
_Numbers = list[int] | None
_COLUMNS = msgspec.json.Decoder(tuple[list[str] | None, _Numbers, _Numbers, _Numbers])


class HistoryReader:
    """One statement reads a user's revision and events, so that they are of one moment."""

    def __init__(self, database: Database) -> None:
        self._database, self._limit = database, limits.MAX_HISTORY_EVENTS
        wanted = database.dialect.among_rows
        user = sa.select(users.c.user_id, users.c.sequence, users.c.revision, users.c.attributes)
        whole = self._gathered(events).where(events.c.user_id == users.c.user_id).scalar_subquery()
        within_limit = sa.case((users.c.sequence <= self._limit, whole))
        self._select_whole = user.add_columns(within_limit).where(wanted(users.c.user_id))
        # Past the limit only the latest events count, but a dislike holds for good.
        kept_first = map(sa.desc, (events.c.type == DISLIKE, events.c.timestamp, events.c.id))
        kept = sa.select(events).where(wanted(events.c.user_id)).order_by(*kept_first)
        latest = self._gathered(kept.limit(self._limit).subquery()).scalar_subquery()
        self._select_latest = user.add_columns(latest).where(wanted(users.c.user_id))

    def histories(self, user_ids: Sequence[str]) -> list[History]:
        found = {}
        with self._database.reading(large=True) as connection:
            for row in connection.execute(self._select_whole, rows_parameter(user_ids)).all():
                if row.sequence > self._limit:
                    own = rows_parameter([row.user_id])
                    row = connection.execute(self._select_latest, own).first() or row
                found[row.user_id] = _history(*row)
        return [found[user_id] if user_id in found else History(user_id) for user_id in user_ids]

    def _gathered(self, source: sa.FromClause) -> sa.Select[str]:
        """The server's time goes with the number of columns, so the type shares one."""
        own: Any = source.c
        watch_ms = sa.func.coalesce(sa.cast(own.watch_ms, sa.BigInteger), NOT_WATCHED)
        columns = (own.item_id, own.id, own.timestamp, watch_ms * 2**_TYPE_BITS + own.type)
        return sa.select(self._database.dialect.gather(*columns))


def _history(
    user_id: str, sequence: int, revision: int, attributes: str | None, gathered: str | None
) -> History:
    item_ids, *numbers = _COLUMNS.decode(gathered or "[[], [], [], []]")
    arrivals, timestamps, packed = (
        np.frombuffer(array("q", each or ()), np.int64) for each in numbers
    )
    order = np.lexsort((arrivals, timestamps))
    rows = np.column_stack([packed % 2**_TYPE_BITS, timestamps, packed >> _TYPE_BITS])[order]
    ordered_ids = map((item_ids or []).__getitem__, order.tolist())
    profile = msgspec.json.decode(attributes or "{}")
    return History(user_id, ordered_ids, rows, profile, sequence, revision)
