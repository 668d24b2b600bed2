"""Writes events exactly once, and never those of a user from before they were forgotten."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from schemas.event import Event
from schemas.event_types import EventType
from stream_app.store import block_sizes
from stream_app.store.database import Database
from stream_app.store.details import encode_details
from stream_app.store.erasure import Erasures, Marker
from stream_app.store.event_tables import MOST_LOOSE, EventTables
from stream_app.store.identities import Identities, LinksMovedError
from stream_app.store.links import REFUSALS, Outcome, decode_link
from stream_app.store.routing import Router, Routing
from stream_app.store.stored_event import Key, StoredEvent
from stream_app.store.unchecked import Sender, UncheckedLists
from stream_app.store.user_rows import Changes, UserRows, UserState

JOINED = -2  # as the revision of an id that stands for another user, and so has no list


class Appended(NamedTuple):
    stored: list[Event]  # without the repeats, and with the users and times that they count for
    revisions: dict[str, int]  # of every id that the batch concerns, after it
    due: list[str]  # the users who are owed a list, and the joined ids that are owed a tombstone
    identified: Sequence[tuple[Event, Outcome]]
    admitted: Mapping[Key, Event]  # also the repeats, by the user whose they are


def revision_shown(revision: int, link: str | None) -> int:
    return JOINED if link and not decode_link(link).is_shared else revision


class EventWriter:
    def __init__(
        self,
        database: Database,
        user_rows: UserRows,
        tables: EventTables,
        identities: Identities,
        erasures: Erasures,
        unchecked: UncheckedLists,
    ) -> None:
        self._database, self._user_rows, self._tables = database, user_rows, tables
        self._identities, self._erasures, self._unchecked = identities, erasures, unchecked
        self._router = Router(identities, erasures)

    def append(self, batch: Iterable[Event], sender: Sender | None = None) -> Appended:
        """Stores the events that are new, and raises their users' counters, in one transaction.

        The same transaction notes the users whose lists the `sender` is about to publish.
        """
        if not (events := list(batch)):
            return Appended([], {}, [], [], {})
        # Nobody waits for a list from an import, so it can pack its events as soon as that pays.
        most_loose = MOST_LOOSE if sender else block_sizes.SMALLEST

        def write(connection: sa.Connection) -> Appended:
            appended = self._append(connection, self._router.plan(connection, events), most_loose)
            if sender:
                self._unchecked.add(connection, sender, appended.due)
            return appended

        return self._database.write_with_retries(write, LinksMovedError)

    def _append(self, connection: sa.Connection, routing: Routing, most_loose: int) -> Appended:
        # 1. Count every event as if it were new, which locks the users. Only then is it certain
        #    which user each id stands for.
        assumed = Counter(dict.fromkeys(routing.other_ids, 0))
        assumed.update(user_id for user_id, _ in routing.events)
        arrivals = len(routing.events)
        states = self._user_rows.count(connection, assumed, arrivals)
        now_ms = (min(state.arrival for state in states.values()) - arrivals) // 1000
        created = {each for each, state in states.items() if state.revision == assumed[each]}
        returned = [each for each, state in states.items() if state.forgotten_ms]
        markers = self._erasures.markers(connection, {*created, *returned, *routing.named})
        self._router.confirm(connection, routing, states, markers)

        # 2. Leave out what is from before an erasure. A user who returns counts on from there.
        admitted = _not_erased(routing.events, markers, now_ms) if markers else routing.events
        changes = _resumed({each: markers[each] for each in created & markers.keys()})
        states |= self._user_rows.change(connection, changes)

        # 3. Move the histories of ids that have joined a user.
        relinked = self._identities.relink(connection, routing.before, routing.after, assumed)
        states |= relinked

        # 4. Store the events, and take back what was assumed of those that are not new.
        rows, counted = _rows(admitted, states, arrivals, now_ms)
        repeats = self._tables.put(connection, rows, states, changes, most_loose)
        stored = [event for key, event in counted.items() if key not in repeats]
        unused = set[str]()
        if len(stored) < len(routing.events) or routing.other_ids:
            written = Counter(event.user_id for event in stored)
            for user_id, excess in (assumed - written).items():
                changes[user_id].sequence -= excess
                changes[user_id].revision -= excess
            for user_id, _ in routing.events.keys() - counted.keys():
                changes[user_id].loose -= 1
            unused = created - written.keys() - relinked.keys()
        states |= self._user_rows.change(connection, changes)
        self._user_rows.delete(connection, unused)

        revisions = {each: revision_shown(own.revision, own.link) for each, own in states.items()}
        revisions |= dict.fromkeys(unused, 0)
        due = _due(admitted, routing, relinked)
        return Appended(stored, revisions, due, routing.identified, admitted)


def _not_erased(
    events: Mapping[Key, Event], markers: Mapping[str, Marker], now_ms: int
) -> dict[Key, Event]:
    return {
        key: event
        for key, event in events.items()
        if event.user_id not in markers
        or not markers[event.user_id].covers(event.user_id, key[1], event.counted_time(now_ms))
    }


def _resumed(markers: Mapping[str, Marker]) -> Changes:
    changes = Changes()
    for user_id, marker in markers.items():
        change = changes[user_id]
        change.sequence, change.revision = marker.sequence, marker.revision
        change.forgotten_ms = marker.until_ms
    return changes


def _rows(
    admitted: Mapping[Key, Event], states: Mapping[str, UserState], arrivals: int, now_ms: int
) -> tuple[list[StoredEvent], dict[Key, Event]]:
    """Returns the events to store, both as rows and as they count."""
    rows, counted = [], {}
    for place, (key, event) in enumerate(admitted.items(), 1 - arrivals):
        if event.type is EventType.REFRESH:
            continue
        (user_id, identity), dated_ms, sent_as = key, None, None
        if event.arrived_ms or event.timestamp > now_ms:
            dated_ms = event.timestamp
            event = msgspec.structs.replace(event, timestamp=event.counted_time(now_ms))
        if event.user_id != user_id:
            sent_as = event.user_id
            event = msgspec.structs.replace(event, user_id=user_id)
        counted[key] = event
        rows.append(
            StoredEvent(
                user_id,
                identity,
                event.item_id,
                event.type,
                event.timestamp,
                states[user_id].arrival + place,
                event.watch_ms,
                event.duration_ms,
                dated_ms,
                encode_details(event),
                event.list_id,
                sent_as,
            )
        )
    return rows, counted


def _due(admitted: Mapping[Key, Event], routing: Routing, relinked: Iterable[str]) -> list[str]:
    """A repeat publishes too, which completes a batch that is replayed after a crash."""
    due = [key[0] for key, event in admitted.items() if event.type is not EventType.IMPRESSION]
    for event, outcome in routing.identified:
        if outcome not in REFUSALS:
            due += [routing.after.user_of(event.user_id), event.previous_id or event.user_id]
    return list(dict.fromkeys([*due, *relinked]))
