"""Deletes events that are older than the operator keeps their type."""

from collections import Counter
from collections.abc import Callable

import sqlalchemy as sa

from schemas.event_types import SIGNALS, EventType
from schemas.fields import wall_clock_ms
from stream_app.settings.event_types import Retention
from stream_app.store.details import decode_details
from stream_app.store.dialects import rows_parameter
from stream_app.store.stores import Stores
from stream_app.store.tables import counters, events, users

_PAGE = 20_000
_EVERY_MS = 6 * 3_600_000


def claim_expiry(stores: Stores) -> bool:
    """True for one caller in each period."""
    now_ms = stores.database.dialect.now_ms
    due = counters.update().where(counters.c.expired_ms < now_ms - _EVERY_MS)
    return bool(stores.database.write(due.values(expired_ms=now_ms)))


def _is_of_type(label: str) -> sa.ColumnElement[bool]:
    if label.upper() in EventType.__members__:
        return events.c.type == EventType[label.upper()]
    is_declared = events.c.type.in_(sorted(map(int, SIGNALS)))
    return is_declared & events.c.details.startswith(f'{{"name":"{label}"', autoescape=True)


def expire(
    stores: Stores, retention: Retention, go_on: Callable[[], bool] = lambda: True
) -> Counter[str]:
    """How many of each type went. An event without a time has no age, and stays."""
    database, now_ms, deleted = stores.database, wall_clock_ms(), Counter[str]()
    limits = [
        _is_of_type(name)
        & events.c.timestamp.between(1, now_ms - round(age.total_seconds() * 1000))
        for name, age in retention
        if age
    ]
    among = database.dialect.among_rows
    lock = sa.select(users.c.user_id).where(among(users.c.user_id)).order_by(users.c.user_id)
    raised = users.update().where(among(users.c.user_id)).values(revision=users.c.revision + 1)
    after = 0
    while limits and go_on() and (start := stores.events.arrival_after(after)):
        after = start + _PAGE - 1
        old = events.c.id.between(start, after) & sa.or_(*limits)
        with database.reading() as connection:
            owners = connection.scalars(sa.select(events.c.user_id).where(old).distinct()).all()
        if owners:
            with database.writing() as connection:
                ids = rows_parameter(owners)
                connection.execute(lock.with_for_update(), ids)  # in the order that all writers use
                connection.execute(raised, ids)
                delete = (
                    events.delete()
                    .where(old, among(events.c.user_id))
                    .returning(events.c.type, events.c.details)
                )
                for kind, details in connection.execute(delete, ids):
                    name = decode_details(details).name if details else None
                    deleted[name or EventType(kind).label] += 1
    return deleted
