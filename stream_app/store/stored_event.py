"""An event as it is kept, whether in a row of its own or in a block."""

import msgspec

from schemas.event import Event
from schemas.event_types import EventType
from stream_app.store.details import NO_DETAILS, decode_details

GIVEN_ID = "#"  # marks an identity that is the event's own id

Key = tuple[str, str]  # the user and the event's identity


class StoredEvent(msgspec.Struct, gc=False, omit_defaults=True):
    """Has the columns of the `events` table."""

    user_id: str
    identity: str
    item_id: str
    type: int
    timestamp: int
    arrival: int
    watch_ms: int | None = None
    duration_ms: int | None = None
    dated_ms: int | None = None
    details: str | None = None
    list_id: str | None = None
    sent_as: str | None = None

    @property
    def key(self) -> Key:
        return self.user_id, self.identity

    @property
    def event_id(self) -> str | None:
        return self.identity[1:] if self.identity.startswith(GIVEN_ID) else None

    @property
    def own_ms(self) -> int:
        """The time that the event came with."""
        return self.dated_ms or self.timestamp

    @property
    def name(self) -> str | None:
        return decode_details(self.details).name if self.details else None

    @property
    def label(self) -> str:
        return self.name or EventType(self.type).label

    def as_counted(self) -> Event:
        """Returns the event under its user's id, with the time at which it counts."""
        return self._event(self.user_id, self.timestamp)

    def as_sent(self) -> Event:
        return self._event(self.sent_as or self.user_id, self.own_ms)

    def _event(self, user_id: str, timestamp: int) -> Event:
        details = decode_details(self.details) if self.details else NO_DETAILS
        return Event(
            user_id,
            self.item_id,
            EventType(self.type),
            timestamp,
            self.event_id,
            self.watch_ms,
            self.duration_ms,
            details.name,
            details.value,
            details.context,
            details.surface,
            self.list_id,
        )


def identity_of(event: Event) -> str:
    """Returns what tells an event from its user's others."""
    if event.event_id is None or event.type is EventType.REFRESH:
        return event.natural_key
    return GIVEN_ID + event.event_id
