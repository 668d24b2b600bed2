"""From a topic's bytes to our events, items and users."""

from collections import Counter
from typing import Any

import msgspec

from schemas.catalogue import STANDARD_ITEM_FIELDS, ItemRecord, User, is_nested, parse_item
from schemas.errors import InvalidRecordError
from schemas.event import Event, EventMessage, decode_event
from schemas.fields import convert, decode, quoted
from schemas.mapping import SkippedError
from stream_app.kafka.avro import AvroReader
from stream_app.settings import Settings

_OBJECT = msgspec.json.Decoder(dict[str, Any])
_FIELD_NAMES = msgspec.json.Decoder(dict[str, msgspec.Raw])
_EVENT_FIELDS = frozenset(EventMessage.__struct_fields__)
_NULL = msgspec.Raw(b"null")

Outcome = Event | SkippedError | InvalidRecordError


class Decoder:
    def __init__(self, settings: Settings) -> None:
        registry = settings.schema_registry_url
        self._types = settings.event_types
        self._mapping = settings.mapping.compiled(self._types) if settings.mapping else None
        self._avro = AvroReader(registry.get_secret_value()) if registry else None
        self._ignored, self._ignored_in_catalogue = Counter[str](), Counter[str]()

    def events(
        self, topic: str, value: bytes | None, record_ms: int | None, now_ms: int
    ) -> list[Outcome]:
        """Returns what became of each event in a record. Only the first error is among them."""
        if record_ms is not None and record_ms < 0:  # Kafka's way to say that there is no time
            record_ms = None
        try:
            if self._mapping or self._avro:
                return self._mapped_events(topic, self._fields(value), record_ms, now_ms)
            event = decode_event(value, record_ms, now_ms, self._types)
        except InvalidRecordError as error:
            return [error]
        if ignored := _unknown_fields(value or b""):
            self._ignored.update(map(quoted, ignored))
        if record_ms and event.timestamp > record_ms:
            event.arrive(record_ms)
        return [event]

    def _mapped_events(
        self, topic: str, record: dict[str, Any], record_ms: int | None, now_ms: int
    ) -> list[Outcome]:
        mapping, outcomes, errors = self._mapping, list[Outcome](), list[Outcome]()
        for found in mapping.find(record) if mapping else [record]:
            try:
                message = convert(
                    mapping.interpret(found, topic) if mapping else found, EventMessage
                )
                event = Event.from_message(message, record_ms, now_ms, self._types)
            except SkippedError as name:
                outcomes.append(name)
            except InvalidRecordError as error:
                errors.append(error)
            else:
                if record_ms:
                    event.arrive(record_ms)
                outcomes.append(event)
        if any(isinstance(each, Event) for each in outcomes):
            unknown = (name for name in record.keys() - _EVENT_FIELDS if record[name] is not None)
            self._ignored.update(map(quoted, mapping.unread(record) if mapping else unknown))
        return outcomes + errors[:1]

    def take_ignored(self) -> Counter[str]:
        """Returns how many valid events since the last call had each field that is not read."""
        ignored, self._ignored = self._ignored, Counter()
        return ignored

    def take_ignored_in_catalogue(self) -> Counter[str]:
        """Returns the same for items and users, which another thread decodes."""
        ignored, self._ignored_in_catalogue = self._ignored_in_catalogue, Counter()
        return ignored

    def item(self, value: bytes | None) -> ItemRecord:
        item = parse_item(fields := self._fields(value))
        nested = (name for name in fields.keys() - STANDARD_ITEM_FIELDS if is_nested(fields[name]))
        self._ignored_in_catalogue.update(f"{quoted(name)} of items" for name in nested)
        return item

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
