"""Walks all stored events as they were sent, with the logins that join their histories."""

from collections.abc import Callable, Iterator, Sequence

import sqlalchemy as sa

from schemas.event import Event
from schemas.event_types import EventType
from stream_app.store.stored_event import Key, identity_of
from stream_app.store.stores import Stores
from stream_app.store.tables import STORED_EVENTS, users

SOMEONE_ELSE = "(someone else)"  # who shared an id. The store keeps only when, and not who.
_USERS_AT_ONCE, _EVENTS_AT_ONCE = 2000, 100_000
_FURTHER_WALKS = 2


def sent_events(
    stores: Stores, size: int, report: Callable[[float], None]
) -> Iterator[list[Event]]:
    """Yields lists of about `size`. None has an event twice, but two lists may have the same.

    A login can move events from a user who is still to come to one who is done. So further
    walks take the users whose ids changed during the one before.
    """
    found: dict[Key, Event] = {}
    total, done, since_us = stores.events.user_count(), 0, 0
    for _ in range(1 + _FURTHER_WALKS):
        started_us = stores.database.now_us()
        for user_ids in _pages(stores, since_us):
            for event in _events_of(stores, user_ids):
                identity = event.previous_id or ""
                found.setdefault((event.user_id, f"{identity}\0{identity_of(event)}"), event)
            if len(found) >= size:
                yield list(found.values())
                found.clear()
            done += len(user_ids)
            report(done / max(total, done))
        since_us = started_us
    if found:
        yield list(found.values())


def _pages(stores: Stores, linked_since_us: int) -> Iterator[list[str]]:
    query = sa.select(users.c.user_id, STORED_EVENTS).order_by(users.c.user_id)
    query = query.where(
        users.c.linked_us >= linked_since_us, (STORED_EVENTS > 0) | users.c.aliases.is_not(None)
    )
    page = [""]
    while True:
        with stores.database.reading() as connection:
            rows = connection.execute(query.where(users.c.user_id > page[-1]).limit(_USERS_AT_ONCE))
            page, events = [], 0
            for user_id, stored in rows.all():
                if events < _EVENTS_AT_ONCE:
                    page.append(user_id)
                    events += stored
        if not page:
            return
        yield page


def _events_of(stores: Stores, user_ids: Sequence[str]) -> Iterator[Event]:
    by_user = stores.events.by_user.whole(user_ids)
    aliases = stores.identities.of(user_ids).aliases.values()
    for alias, link in sorted(stores.identities.of(set[str]().union(*aliases)).links.items()):
        yield Event(link.to, "", EventType.IDENTIFY, link.since_ms, previous_id=alias)
        if link.shared_ms is not None:
            yield Event(SOMEONE_ELSE, "", EventType.IDENTIFY, link.shared_ms, previous_id=alias)
    for user_id in sorted(by_user):
        yield from (event.as_sent() for event in by_user[user_id])
