"""Writes events exactly once, and never those of a user from before they were forgotten."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from schemas.event import Event
from schemas.event_types import WITHOUT_ITEM, EventType
from stream_app.store.database import Database
from stream_app.store.details import encode_details
from stream_app.store.dialects import fields_of, rows_parameter
from stream_app.store.erasure import Erasures, Marker
from stream_app.store.tables import GIVEN_ID, events, users
from stream_app.store.unchecked import Sender, UncheckedLists

_Key = tuple[str, str]  # the user and the event's identity


class _Row(msgspec.Struct, gc=False):
    user_id: str
    identity: str
    item_id: str
    type: int
    timestamp: int
    watch_ms: int | None
    duration_ms: int | None
    dated_ms: int | None
    details: str | None
    list_id: str | None


class _Raise(msgspec.Struct, gc=False):
    user_id: str
    sequence: int
    revision: int
    forgotten_ms: int | None = None


class Appended(NamedTuple):
    stored: list[Event]  # without the repeats, and with the times that they count at
    revisions: dict[str, int]  # of every user in the batch, after it
    due: list[str]  # the users who are owed a list


class _Raised(NamedTuple):
    revisions: dict[str, int]
    returned: list[str]  # those who came back after an erasure
    now_ms: int


class EventWriter:
    def __init__(self, database: Database, erasures: Erasures, unchecked: UncheckedLists) -> None:
        self._database, self._erasures, self._unchecked = database, erasures, unchecked
        dialect = database.dialect
        counters = fields_of(users, *_Raise.__struct_fields__)
        insert = dialect.insert(users).from_select(list(counters), dialect.select_rows(counters))
        raised = {name: users.c[name] + insert.excluded[name] for name in ("sequence", "revision")}
        since = sa.func.coalesce(insert.excluded.forgotten_ms, users.c.forgotten_ms)
        self._raise_users = insert.on_conflict_do_update(
            index_elements=[users.c.user_id], set_=raised | {"forgotten_ms": since}
        ).returning(users.c.user_id, users.c.revision, users.c.forgotten_ms, dialect.now_ms)
        fields = fields_of(events, *_Row.__struct_fields__)
        self._insert_events = (
            dialect.insert(events)
            .from_select(list(fields), dialect.select_rows(fields))
            .on_conflict_do_nothing(index_elements=[events.c.user_id, events.c.identity])
            .returning(events.c.user_id, events.c.identity)
            .execution_options(preserve_rowcount=True)
        )
        self._delete_users = users.delete().where(dialect.among_rows(users.c.user_id))

    def append(self, batch: Iterable[Event], sender: Sender | None = None) -> Appended:
        """Stores the events that are new, and raises their users' counters, in one transaction.

        The same transaction notes the users whose lists the `sender` is about to publish.
        """
        distinct: dict[_Key, Event] = {}
        for event in batch:
            has_own_id = event.event_id is not None and event.type is not EventType.REFRESH
            identity = f"{GIVEN_ID}{event.event_id}" if has_own_id else event.natural_key
            distinct.setdefault((event.user_id, identity), event)
        if not distinct:
            return Appended([], {}, [])
        with self._database.writing() as connection:
            appended = self._append(connection, distinct)
            if sender:
                self._unchecked.add(connection, sender, appended.due)
        return appended

    def _append(self, connection: sa.Connection, distinct: dict[_Key, Event]) -> Appended:
        # 1. Raise the users as if every event were new. That locks them, always in one order,
        #    so writers never deadlock.
        assumed = Counter(user_id for user_id, _ in distinct)
        revisions, returned, now_ms = self._raise(connection, _raises(assumed))
        created = {each for each, revision in revisions.items() if revision == assumed[each]}

        # 2. Leave out what is from before an erasure. A user who returns counts on from there.
        markers = self._erasures.markers(connection, [*created, *returned])
        admitted = _not_erased(distinct, markers, now_ms) if markers else distinct
        resumed = [
            _Raise(user_id, marker.sequence, marker.revision, marker.until_ms)
            for user_id, marker in markers.items()
            if user_id in created
        ]
        revisions |= self._raise(connection, resumed).revisions

        # 3. Insert the events, and take back what was assumed of those that are not new.
        stored = self._insert(connection, admitted, now_ms)
        if len(stored) < len(distinct):
            written = Counter(event.user_id for event in stored)
            excess = {user_id: -count for user_id, count in (assumed - written).items()}
            revisions |= self._raise(connection, _raises(excess)).revisions
            if empty := list(created - written.keys()):
                connection.execute(self._delete_users, rows_parameter(empty))
                revisions |= dict.fromkeys(empty, 0)

        # A repeat publishes too, which completes a batch that is replayed after a crash.
        due = {e.user_id: None for e in admitted.values() if e.type is not EventType.IMPRESSION}
        return Appended(stored, revisions, list(due))

    def _insert(
        self, connection: sa.Connection, admitted: Mapping[_Key, Event], now_ms: int
    ) -> list[Event]:
        """Returns the events that were new."""
        rows, counted = [], {}
        for key, event in admitted.items():
            if event.type in WITHOUT_ITEM:
                continue
            dated_ms = None
            if event.arrived_ms or event.timestamp > now_ms:
                dated_ms = event.timestamp
                event = msgspec.structs.replace(event, timestamp=event.counted_time(now_ms))
            counted[key] = event
            rows.append(
                _Row(
                    event.user_id,
                    key[1],
                    event.item_id,
                    event.type,
                    event.timestamp,
                    event.watch_ms,
                    event.duration_ms,
                    dated_ms,
                    encode_details(event),
                    event.list_id,
                )
            )
        with connection.execute(self._insert_events, rows_parameter(rows)) as inserted:
            # PostgreSQL knows the count at once, which spares us reading the rows.
            if inserted.rowcount == len(rows):
                return list(counted.values())
            new = set(map(tuple, inserted.all()))
        return [event for key, event in counted.items() if key in new]

    def _raise(self, connection: sa.Connection, rows: Sequence[_Raise]) -> _Raised:
        if not rows:
            return _Raised({}, [], 0)
        found = connection.execute(self._raise_users, rows_parameter(rows)).all()
        user_ids, revisions, forgotten_ms, times = zip(*found, strict=True)
        returned = [user_id for user_id, since in zip(user_ids, forgotten_ms, strict=True) if since]
        return _Raised(dict(zip(user_ids, revisions, strict=True)), returned, max(times))


def _raises(counts: Mapping[str, int]) -> list[_Raise]:
    return [_Raise(user_id, counts[user_id], counts[user_id]) for user_id in sorted(counts)]


def _not_erased(
    distinct: Mapping[_Key, Event], markers: Mapping[str, Marker], now_ms: int
) -> dict[_Key, Event]:
    return {
        key: event
        for key, event in distinct.items()
        if event.user_id not in markers
        or not markers[event.user_id].covers(*key, event.counted_time(now_ms))
    }
