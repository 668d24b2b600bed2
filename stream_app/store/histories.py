"""Loads users' histories."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from engine.features import DISLIKE, NOT_WATCHED
from engine.serving.history import History
from schemas import limits
from stream_app.store.database import Database
from stream_app.store.dialects import rows_parameter
from stream_app.store.tables import events, users

_NUMBERS = ("id", "type", "timestamp", "watch_ms")


class HistoryReader:
    def __init__(self, database: Database) -> None:
        self._database, dialect = database, database.dialect
        wanted, most = dialect.among_rows(users.c.user_id), limits.MAX_HISTORY_EVENTS
        columns = sa.select(*(events.c[name] for name in ("user_id", "item_id", *_NUMBERS)))
        usual = sa.select(users.c.user_id).where(wanted, users.c.sequence <= most)
        self._select_whole = self._gathered(columns.where(dialect.among(events.c.user_id, usual)))
        # Past the limit only the latest events count, but a dislike holds for good.
        own = columns.where(dialect.among_rows(events.c.user_id))
        kept_first = (events.c.type == DISLIKE, events.c.timestamp, events.c.id)
        self._select_latest = self._gathered(own.order_by(*map(sa.desc, kept_first)).limit(most))

    def histories(self, user_ids: Sequence[str]) -> list[History]:
        found = {}
        with self._database.reading() as connection:
            for row in connection.execute(self._select_whole, rows_parameter(user_ids)).all():
                if row.sequence > limits.MAX_HISTORY_EVENTS:
                    row = (
                        connection.execute(
                            self._select_latest, rows_parameter([row.user_id])
                        ).first()
                        or row
                    )
                found[row.user_id] = _history(*row)
        return [found[user_id] if user_id in found else History(user_id) for user_id in user_ids]

    def _gathered(self, chosen: sa.Select[*tuple[Any, ...]]) -> sa.Select[*tuple[Any, ...]]:
        """One statement, so that the revision and the events are of one moment."""
        dialect, own = self._database.dialect, chosen.subquery().c
        watch_ms = sa.func.coalesce(own.watch_ms, NOT_WATCHED)
        columns = (own.item_id, own.id, own.type, own.timestamp, watch_ms)
        lists = (dialect.gather(each).label(f"column{n}") for n, each in enumerate(columns))
        gathered = sa.select(own.user_id, *lists).group_by(own.user_id).subquery()
        profile = (users.c[name] for name in ("user_id", "sequence", "revision", "attributes"))
        return (
            sa.select(*profile, *list(gathered.c)[1:])
            .outerjoin_from(users, gathered, gathered.c.user_id == users.c.user_id)
            .where(dialect.among_rows(users.c.user_id))
        )


def _history(
    user_id: str, sequence: int, revision: int, attributes: str | None, *gathered: str | None
) -> History:
    item_ids, *numbers = (msgspec.json.decode(text or "[]") for text in gathered)
    arrivals, types, timestamps, watch_ms = np.array(numbers, np.int64)
    order = np.lexsort((arrivals, timestamps))
    return History(
        user_id,
        map(item_ids.__getitem__, order.tolist()),
        np.column_stack([types, timestamps, watch_ms])[order],
        msgspec.json.decode(attributes or "{}"),
        sequence,
        revision,
    )
