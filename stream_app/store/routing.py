"""Finds the history that each event of a batch belongs to.

A writer must lock all its users at once and in one order, but cannot be sure who they are until
it has the locks. So it plans by what it reads without them, and confirms the plan once it has them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import sqlalchemy as sa

from schemas.event import Event
from schemas.event_types import EventType
from schemas.fields import wall_clock_ms
from stream_app.store.erasure import Erasures, Marker
from stream_app.store.identities import Identities, LinksMovedError
from stream_app.store.links import Links, Outcome, decode_link
from stream_app.store.stored_event import Key, identity_of
from stream_app.store.user_rows import UserState

_WARY_BATCHES = 20  # after one with a joined id, in which the links are read ahead


@dataclass
class Routing:
    events: dict[Key, Event] = field(default_factory=dict)  # each still has the id it was sent as
    other_ids: set[str] = field(default_factory=set)  # that must be locked too
    before: Links = field(default_factory=Links)
    after: Links = field(default_factory=Links)
    identified: list[tuple[Event, Outcome]] = field(default_factory=list)
    named: set[str] = field(default_factory=set)  # the ids on which those outcomes depend
    markers: dict[str, Marker] = field(default_factory=dict)  # of those ids


class Router:
    """Reads nothing for a site that never identifies anyone."""

    def __init__(self, identities: Identities, erasures: Erasures) -> None:
        self._identities, self._erasures = identities, erasures
        self._wary_batches = 0

    def plan(self, connection: sa.Connection, batch: Sequence[Event]) -> Routing:
        routing = Routing()
        if identifies := [event for event in batch if event.type is EventType.IDENTIFY]:
            self._identify(connection, routing, identifies, {event.user_id for event in batch})
            batch = [event for event in batch if event.type is not EventType.IDENTIFY]
        elif self._wary_batches > 0:
            self._wary_batches -= 1
            found = self._identities.read(connection, {event.user_id for event in batch})
            routing.before = routing.after = found
        links = routing.after.links
        for event in batch:
            user_id = event.user_id
            if user_id in links:
                routing.other_ids.add(user_id)
                user_id = routing.after.owner_of(user_id, event.timestamp)
            routing.events.setdefault((user_id, identity_of(event)), event)
        return routing

    def confirm(
        self,
        connection: sa.Connection,
        routing: Routing,
        locked: Mapping[str, UserState],
        markers: Mapping[str, Marker],
    ) -> None:
        """Raises `LinksMovedError` unless the plan holds."""
        links = {each: decode_link(state.link) for each, state in locked.items() if state.link}
        if links:
            self._wary_batches = _WARY_BATCHES
        if links != routing.before.links:
            raise LinksMovedError
        if any(markers.get(each) != routing.markers.get(each) for each in routing.named):
            raise LinksMovedError
        if any(outcome is not Outcome.REPEATED for _, outcome in routing.identified) or (
            routing.before != routing.after
        ):
            current = self._identities.read(connection, routing.named)
            if routing.named & current.differing(routing.before):
                raise LinksMovedError

    def _identify(
        self, connection: sa.Connection, routing: Routing, identifies: list[Event], others: set[str]
    ) -> None:
        previous_ids = {event.previous_id for event in identifies if event.previous_id}
        given = previous_ids | {event.user_id for event in identifies}
        found = self._identities.read(connection, given | others)
        named = given | {found.links[each].to for each in given & found.links.keys()}
        named.update(*map(found.aliases_of, previous_ids))
        self._identities.read(connection, named - given - others, into=found)
        routing.before, routing.after = found, found.copy()
        routing.named, routing.other_ids = named, set(named)
        routing.markers, now_ms = self._erasures.markers(connection, named), wall_clock_ms()
        for event in sorted(identifies, key=attrgetter("timestamp")):
            markers = map(routing.markers.get, (event.user_id, event.previous_id or ""))
            if not any(each and each.covers_identify(event, now_ms) for each in markers):
                routing.identified.append((event, routing.after.identify(event, now_ms)))
