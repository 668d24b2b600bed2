"""What the store must hold, as plain dictionaries, and a check of a real one against that."""

from collections import Counter

import sqlalchemy as sa

from engine.history.history import History
from engine.training.progress import silent
from schemas.event import Event
from schemas.event_types import POSITIVE_TYPES, EventType
from stream_app.store.log_reader import read_log
from stream_app.store.tables import event_blocks, events, users


def click(user, item, time=1, **fields):
    return Event(user, item, fields.pop("type", EventType.CLICK), time, **fields)


def identify(user, previous, time=1):
    return Event(user, "", EventType.IDENTIFY, time, previous_id=previous)


def items_of(stores, any_id):
    return stores.events.histories([any_id])[0].item_ids


def same_event(event):
    return event.event_id or (event.timestamp, event.label, event.item_id)


def assert_counters_add_up(stores):
    with stores.database.reading() as connection:
        loose = Counter(connection.scalars(sa.select(events.c.user_id)))
        packed = Counter()
        for user_id, size in connection.execute(sa.select(*event_blocks.c["user_id", "size"])):
            packed[user_id] += size
        rows = connection.execute(sa.select(*users.c["user_id", "loose", "packed", "revision"]))
        rows = rows.all()
    assert {row.user_id: row.loose for row in rows if row.loose} == loose
    assert {row.user_id: row.packed for row in rows if row.packed} == packed
    assert all(row.revision for row in rows)


def assert_holds(stores, expected):
    """Takes all events in their order of arrival, each under the user whose it is."""
    by_time = sorted(expected, key=lambda event: event.timestamp)
    user_ids = sorted({event.user_id for event in expected})
    for user_id, loaded in zip(user_ids, stores.events.histories(user_ids), strict=True):
        own, grown = [each for each in by_time if each.user_id == user_id], History(user_id)
        assert stores.events.events_of(user_id) == own
        assert stores.events.events_of(user_id, latest=5) == own[-5:]
        for event in own:
            grown.add(event)
        for name in ("user_id", "item_ids", "packed", "names", "context"):
            assert getattr(loaded, name) == getattr(grown, name)
    log = read_log(stores, silent, stores.events.last_arrival()).events
    assert log.select("user_id", "item_id", "timestamp").rows() == [
        (each.user_id, each.item_id, each.timestamp) for each in expected
    ]
    positive = [each for each in by_time if each.type in POSITIVE_TYPES]
    latest = stores.events.latest_interactions(20)
    assert list(zip(latest.user_ids, latest.item_ids, strict=True)) == [
        (each.user_id, each.item_id) for each in positive[-20:]
    ]
    assert stores.events.newest_timestamp() == (positive[-1].timestamp if positive else 0)
    assert_counters_add_up(stores)
