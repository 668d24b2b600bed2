from enum import IntEnum
from typing import Annotated

import msgspec

from schemas.errors import InvalidRecordError
from schemas.fields import (
    SECONDS_BELOW,
    Id,
    Number,
    checked_time,
    decode,
    parse_duration,
    parse_id,
    parse_timestamp,
)
from schemas.limits import MAX_FUTURE_MS


class EventType(IntEnum):
    """The numbers are stored in databases and bundles, so they never change."""

    CLICK = 0
    PLAY = 1
    FAVOURITE = 2
    DISLIKE = 3
    IMPRESSION = 4
    REFRESH = 5

    @property
    def label(self) -> str:
        return self.name.lower()


_TYPES = {kind.label: kind for kind in EventType} | {"favorite": EventType.FAVOURITE}
TYPE_NAMES = {name: kind.label for name, kind in _TYPES.items()}
_TYPE_LABELS = ", ".join(kind.label for kind in EventType)


def parse_type(label: str) -> EventType:
    try:
        return _TYPES[label.lower()]
    except KeyError:
        raise InvalidRecordError(f"type is not one of {_TYPE_LABELS}: {label!r:.60}") from None


class EventMessage(msgspec.Struct, omit_defaults=True, gc=False):
    """Something that a user did or was shown. Unknown fields are ignored."""

    user_id: Id
    type: Annotated[str, msgspec.Meta(description=f"One of {_TYPE_LABELS}, in any letter case.")]
    item_id: Annotated[Id | None, msgspec.Meta(description="Required but for a refresh.")] = None
    timestamp: Annotated[
        Number | None,
        msgspec.Meta(description="Epoch seconds (below 1e11) or milliseconds, or ISO 8601."),
    ] = None
    event_id: Id | None = None
    watch_ms: Number | None = None
    duration_ms: Number | None = None


class Event(msgspec.Struct, gc=False):
    """A valid event with every field in its one spelling. A refresh has an empty item id."""

    user_id: str
    item_id: str
    type: EventType
    timestamp: int
    event_id: str | None = None
    watch_ms: int | None = None
    duration_ms: int | None = None
    arrived_ms: int | None = None  # its Kafka record's time, if the event is dated after that

    @classmethod
    def from_message(cls, message: EventMessage, default_ms: int | None, now_ms: int) -> Event:
        kind = parse_type(message.type)
        if kind is EventType.REFRESH:
            item_id = ""
        elif message.item_id is None:
            raise InvalidRecordError(f"a {kind.label} event needs an item_id")
        else:
            item_id = parse_id(message.item_id, "item_id")
        if message.timestamp is not None:
            timestamp = parse_timestamp(message.timestamp, now_ms)
        elif default_ms is not None:
            timestamp = checked_time(default_ms, now_ms, written=default_ms)
        else:
            raise InvalidRecordError("the event has no timestamp")
        return cls(
            parse_id(message.user_id, "user_id"),
            item_id,
            kind,
            timestamp,
            None if message.event_id is None else parse_id(message.event_id, "event_id"),
            parse_duration(message.watch_ms, "watch_ms"),
            parse_duration(message.duration_ms, "duration_ms"),
        )

    def arrive(self, record_ms: int) -> None:
        """Notes the time of the event's record, unless that is too early to be believed."""
        if self.timestamp - MAX_FUTURE_MS <= record_ms < self.timestamp:
            self.arrived_ms = record_ms

    def counted_time(self, now_ms: int) -> int:
        """An event never counts as later than its arrival."""
        return min(self.arrived_ms or self.timestamp, now_ms)

    @property
    def natural_key(self) -> str:
        """Tells apart a user's events that have no id. It is stored, so it never changes."""
        return f"{self.timestamp}:{self.type:d}:{self.item_id}"

    def to_message(self) -> EventMessage:
        # Milliseconds this small would be read back as seconds.
        timestamp = self.timestamp / 1000 if self.timestamp < SECONDS_BELOW else self.timestamp
        return EventMessage(
            self.user_id,
            self.type.label,
            self.item_id or None,
            timestamp,
            self.event_id,
            self.watch_ms,
            self.duration_ms,
        )


_DECODER = msgspec.json.Decoder(EventMessage)


def decode_event(payload: bytes | None, record_ms: int | None, now_ms: int) -> Event:
    return Event.from_message(decode(_DECODER, payload), record_ms, now_ms)
