import math
from typing import Annotated

import msgspec

from schemas.errors import InvalidRecordError
from schemas.event_types import BUILT_IN, ONLY_BUILT_IN, WITHOUT_ITEM, EventType, EventTypes
from schemas.fields import (
    SECONDS_BELOW,
    Id,
    Number,
    checked_time,
    decode,
    parse_duration,
    parse_id,
    parse_text,
    parse_timestamp,
    quoted,
)
from schemas.limits import MAX_CONTEXT_FIELDS, MAX_FUTURE_MS, MAX_ID_CHARACTERS, MAX_VALUE

_TYPE_HELP = f"One of {', '.join(kind.label for kind in BUILT_IN)} or a declared type, in any case."
_ShortText = Annotated[str, msgspec.Meta(max_length=MAX_ID_CHARACTERS)]
_Context = Annotated[
    dict[_ShortText, _ShortText | int | float | bool | None],
    msgspec.Meta(max_length=MAX_CONTEXT_FIELDS, description="Such as the device or the place."),
]


class EventMessage(msgspec.Struct, omit_defaults=True, gc=False):
    """Something that a user did or was shown. Unknown fields are ignored."""

    user_id: Id
    type: Annotated[str, msgspec.Meta(description=_TYPE_HELP)]
    item_id: Annotated[
        Id | None, msgspec.Meta(description="Required but for a refresh or an identify.")
    ] = None
    timestamp: Annotated[
        Number | None,
        msgspec.Meta(description="Epoch seconds (below 1e11) or milliseconds, or ISO 8601."),
    ] = None
    event_id: Id | None = None
    watch_ms: Number | None = None
    duration_ms: Number | None = None
    value: Annotated[Number | None, msgspec.Meta(description="Such as a rating or a price.")] = None
    context: _Context | None = None
    surface: Annotated[Id | None, msgspec.Meta(description="Where the item was shown.")] = None
    list_id: Annotated[Id | None, msgspec.Meta(description="Of the list that held it.")] = None
    previous_id: Annotated[
        Id | None, msgspec.Meta(description="In an identify, the id that the user had before.")
    ] = None


class Event(msgspec.Struct, gc=False):
    """A valid event with every field in its one spelling. One without an item has an empty id."""

    user_id: str
    item_id: str
    type: EventType
    timestamp: int
    event_id: str | None = None
    watch_ms: int | None = None
    duration_ms: int | None = None
    name: str | None = None  # of a declared type
    value: float | None = None
    context: dict[str, str] | None = None
    surface: str | None = None
    list_id: str | None = None
    previous_id: str | None = None
    arrived_ms: int | None = None  # its Kafka record's time, if the event is dated after that

    @classmethod
    def from_message(
        cls,
        message: EventMessage,
        default_ms: int | None,
        now_ms: int,
        types: EventTypes = ONLY_BUILT_IN,
    ) -> Event:
        value = None if message.value is None else _parse_value(message.value)
        kind, name = types.parse(message.type, value)
        if kind in WITHOUT_ITEM:
            item_id = ""
        elif message.item_id is None:
            raise InvalidRecordError(f"a {name or kind.label} event needs an item_id")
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
            name,
            value,
            parse_context(message.context) if message.context else None,
            None if message.surface is None else parse_id(message.surface, "surface"),
            None if message.list_id is None else parse_id(message.list_id, "list_id"),
            _parse_previous_id(message) if kind is EventType.IDENTIFY else None,
        )

    def arrive(self, record_ms: int) -> None:
        """Notes the time of the event's record, unless that is too early to be believed."""
        if self.timestamp - MAX_FUTURE_MS <= record_ms < self.timestamp:
            self.arrived_ms = record_ms

    def counted_time(self, now_ms: int) -> int:
        """An event never counts as later than its arrival."""
        return min(self.arrived_ms or self.timestamp, now_ms)

    @property
    def label(self) -> str:
        """The type as users write it."""
        return self.name or self.type.label

    @property
    def natural_key(self) -> str:
        """Tells apart a user's events that have no id. It is stored, so it never changes."""
        return f"{self.timestamp}:{self.name or int(self.type)}:{self.item_id}"

    def to_message(self) -> EventMessage:
        # Milliseconds this small would be read back as seconds.
        timestamp = self.timestamp / 1000 if self.timestamp < SECONDS_BELOW else self.timestamp
        return EventMessage(
            self.user_id,
            self.label,
            self.item_id or None,
            timestamp,
            self.event_id,
            self.watch_ms,
            self.duration_ms,
            self.value,
            {**self.context} if self.context else None,
            self.surface,
            self.list_id,
            self.previous_id,
        )


def parse_context(context: _Context) -> dict[str, str] | None:
    """Returns each value as text. A null or empty value is left out."""
    parsed = {}
    for name, value in context.items():
        if value is None or value == "":
            continue
        if isinstance(value, bool):
            value = str(value).lower()
        elif isinstance(value, float) and value.is_integer():
            value = int(value)  # data frames save integers as floats once a column has a gap
        parsed[parse_text(name, "context")] = parse_id(str(value), f"context {quoted(name)}")
    return parsed or None


def _parse_value(value: Number) -> float:
    try:
        number = float(value)
    except ValueError, OverflowError:
        number = math.nan
    if not abs(number) <= MAX_VALUE:
        raise InvalidRecordError(
            f"value is not a number from {-MAX_VALUE:g} to {MAX_VALUE:g}: {quoted(value)}"
        )
    return number


def _parse_previous_id(message: EventMessage) -> str:
    if message.previous_id is None:
        raise InvalidRecordError("an identify event needs a previous_id")
    return parse_id(message.previous_id, "previous_id")


_DECODER = msgspec.json.Decoder(EventMessage)


def decode_event(
    payload: bytes | None, record_ms: int | None, now_ms: int, types: EventTypes = ONLY_BUILT_IN
) -> Event:
    return Event.from_message(decode(_DECODER, payload), record_ms, now_ms, types)
