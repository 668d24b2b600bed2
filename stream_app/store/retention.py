"""Deletes events that are older than the operator keeps their type.

An index leads to the blocks that hold such events. So a run reads no others, and one that was
interrupted leaves the next only what it had not done.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import sqlalchemy as sa

from schemas.event_types import SIGNALS, EventType
from schemas.fields import wall_clock_ms
from stream_app.settings.event_types import Retention
from stream_app.store.blocks import BlockKey
from stream_app.store.packing import owners_of_loose
from stream_app.store.stores import Stores
from stream_app.store.tables import counters, event_blocks, events

_BLOCKS_AT_ONCE, _EVENTS_AT_ONCE = 500, 50_000
_EVERY_MS = 6 * 3_600_000


def claim_expiry(stores: Stores) -> bool:
    """True for one caller in each period."""
    return stores.claim(counters.c.expired_ms, _EVERY_MS)


def expire(
    stores: Stores, retention: Retention, go_on: Callable[[], bool] = lambda: True
) -> Counter[str]:
    """How many of each type went. An event without a time has no age, and stays."""
    now_ms, deleted = wall_clock_ms(), Counter[str]()
    cuts = {label: now_ms - round(age.total_seconds() * 1000) for label, age in retention if age}
    for step in _steps(stores, cuts) if cuts else ():
        if not go_on():
            stores.release(counters.c.expired_ms)
            break
        deleted += stores.database.write_with_retries(step)
    return deleted


def _steps(
    stores: Stores, cuts: Mapping[str, int]
) -> Iterator[Callable[[sa.Connection], Counter[str]]]:
    """Yields the transactions. Loose events come first, in case they are packed meanwhile."""
    is_old = sa.or_(
        *(_is_of_type(label) & events.c.timestamp.between(1, cut) for label, cut in cuts.items())
    )
    for user_ids in owners_of_loose(stores.database, is_old):
        yield partial(_delete_rows, stores, user_ids, is_old)
    for label, cut_ms in cuts.items():
        while keys := _oldest_blocks(stores, label, cut_ms):
            yield partial(_trim_blocks, stores, keys, label, cut_ms)


def _is_of_type(label: str) -> sa.ColumnElement[bool]:
    if label.upper() in EventType.__members__:
        return events.c.type == EventType[label.upper()]
    is_declared = events.c.type.in_(sorted(map(int, SIGNALS)))
    return is_declared & events.c.details.startswith(f'{{"name":"{label}"', autoescape=True)


def _delete_rows(
    stores: Stores, user_ids: set[str], is_old: sa.ColumnElement[bool], connection: sa.Connection
) -> Counter[str]:
    with stores.user_rows.locked(connection, user_ids) as changes:
        taken = stores.event_tables.take_rows(connection, user_ids, changes, is_old)
        for change in changes.values():
            change.revision += 1
    return Counter(event.label for event in taken)


def _is_due(label: str, cut_ms: int) -> sa.ColumnElement[bool]:
    return (event_blocks.c.label == label) & event_blocks.c.first_ms.between(1, cut_ms)


def _oldest_blocks(stores: Stores, label: str, cut_ms: int) -> list[BlockKey]:
    own, keys, total = event_blocks.c, list[BlockKey](), 0
    query = sa.select(own.user_id, own.number, own.size).where(_is_due(label, cut_ms))
    with stores.database.reading() as connection:
        rows = connection.execute(query.order_by(own.first_ms).limit(_BLOCKS_AT_ONCE)).all()
    for user_id, number, size in rows:
        if total < _EVENTS_AT_ONCE:
            keys.append(BlockKey(user_id, number))
            total += size
    return keys


def _trim_blocks(
    stores: Stores, keys: list[BlockKey], label: str, cut_ms: int, connection: sa.Connection
) -> Counter[str]:
    blocks, user_ids = stores.event_tables.blocks, {key.user_id for key in keys}
    with stores.user_rows.locked(connection, user_ids) as changes:
        # Before the lock, another writer may have given a number to a different block.
        due = set(keys).intersection(blocks.keys(connection, user_ids, _is_due(label, cut_ms)))
        taken = blocks.take(connection, list(due), changes)
        kept = [event for event in taken if event.timestamp > cut_ms]
        blocks.add(connection, kept, changes)
        for change in changes.values():
            change.revision += 1
    return Counter({label: len(taken) - len(kept)})
