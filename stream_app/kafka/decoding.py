"""From a topic's bytes to our events, items and users."""

from collections import Counter
from typing import Any

import msgspec

from schemas.catalogue import ItemRecord, User, parse_item
from schemas.event import Event, EventMessage, decode_event
from schemas.fields import convert, decode, quoted
from stream_app.kafka.avro import AvroReader
from stream_app.settings import Settings

_OBJECT = msgspec.json.Decoder(dict[str, Any])
_FIELD_NAMES = msgspec.json.Decoder(dict[str, msgspec.Raw])
_EVENT_FIELDS = frozenset(EventMessage.__struct_fields__)
_NULL = msgspec.Raw(b"null")


class Decoder:
    def __init__(self, settings: Settings) -> None:
        registry = settings.schema_registry_url
        self._mapping = settings.mapping.compiled() if settings.mapping else None
        self._avro = AvroReader(registry.get_secret_value()) if registry else None
        self._types, self._ignored = settings.event_types, Counter[str]()

    def event(self, topic: str, value: bytes | None, record_ms: int | None, now_ms: int) -> Event:
        if record_ms is not None and record_ms < 0:  # Kafka's way to say that there is no time
            record_ms = None
        if self._mapping or self._avro:
            fields = self._fields(value)
            if self._mapping:
                ignored = list(self._mapping.unread(fields))
                fields = self._mapping.interpret(self._mapping.find(fields), topic)
            else:
                ignored = [
                    name for name in fields.keys() - _EVENT_FIELDS if fields[name] is not None
                ]
            event = Event.from_message(
                convert(fields, EventMessage), record_ms, now_ms, self._types
            )
        else:
            event = decode_event(value, record_ms, now_ms, self._types)
            ignored = _unknown_fields(value or b"")
        if ignored:
            self._ignored.update(map(quoted, ignored))
        if record_ms and event.timestamp > record_ms:
            event.arrive(record_ms)
        return event

    def take_ignored(self) -> Counter[str]:
        """Returns how many valid events since the last call had each field that is not read."""
        ignored, self._ignored = self._ignored, Counter()
        return ignored

    def item(self, value: bytes | None) -> ItemRecord:
        return parse_item(self._fields(value))

    def user(self, value: bytes | None) -> User:
        return User.from_fields(self._fields(value))

    def _fields(self, value: bytes | None) -> dict[str, Any]:
        if self._avro and value and value[0] == 0:  # no JSON begins so
            return self._avro.read(value)
        return decode(_OBJECT, value)


def _unknown_fields(event_json: bytes) -> list[str]:
    try:
        fields = _FIELD_NAMES.decode(event_json)
    except UnicodeDecodeError, msgspec.DecodeError:  # a garbled name spoils no event
        return []
    return [name for name in fields if name not in _EVENT_FIELDS and fields[name] != _NULL]
