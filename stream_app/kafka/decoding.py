"""From a topic's bytes to our events, items and users."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from schemas.catalogue import Item, ItemRecord, User, parse_item
from schemas.errors import InvalidRecordError
from schemas.event import Event, EventMessage, decode_event
from schemas.fields import check_size, convert, decode_object, parse_key, quoted
from schemas.mapping import CatalogueMapping, SkippedError
from schemas.mapping.envelopes import DELETED, DeletionError
from schemas.mapping.paths import NULLS, Fields
from schemas.mapping.times import DateOrder, evident_order, has_plain_time, read_time
from stream_app.kafka.avro import AvroReader
from stream_app.settings import Settings
from stream_app.settings.mapping import compiled_mappings

_FIELD_NAMES = msgspec.json.Decoder(dict[str, msgspec.Raw])
_EVENT_FIELDS = frozenset(EventMessage.__struct_fields__)
_NULL = msgspec.Raw(b"null")
_INTEGER_SIZES = (4, 8)  # of Kafka's IntegerSerializer and LongSerializer
_CONNECT_STRUCT = re.compile(r"Struct\{(.*)\}")  # as Connect's StringConverter writes a key

type Outcomes[Record] = list[Record | SkippedError | InvalidRecordError]
"""What became of each message in a record. It has one dead letter, so one error at most."""


class Decoder:
    def __init__(self, settings: Settings) -> None:
        registry, self._types = settings.schema_registry_url, settings.event_types
        self._events, self._items, self._users = compiled_mappings(settings.mapping, self._types)
        self._avro = AvroReader(registry.get_secret_value()) if registry else None
        self._ignored, self._ignored_in_catalogue = Counter[str](), Counter[str]()

    def events(
        self, topic: str, value: bytes | None, record_ms: int | None, now_ms: int
    ) -> Outcomes[Event]:
        if record_ms is not None and record_ms < 0:  # Kafka's way to say that there is no time
            record_ms = None
        if self._events.types is not None:
            if value is None:  # Debezium sends one after each deletion
                return [SkippedError("a tombstone")]
        elif event := self._plain_event(value, record_ms, now_ms):
            return [event]
        return self._mapped_events(topic, value, record_ms, now_ms)

    def items(self, key: bytes | None, value: bytes | None) -> Outcomes[ItemRecord]:
        """A tombstone makes its item unavailable."""
        return self._catalogue(self._items, key, value, parse_item, _withdrawn)

    def users(self, key: bytes | None, value: bytes | None) -> Outcomes[User]:
        """A tombstone clears its user's attributes."""
        return self._catalogue(self._users, key, value, User.from_fields, User)

    def take_ignored(self) -> Counter[str]:
        """Returns how many valid events since the last call had each field that is not read."""
        ignored, self._ignored = self._ignored, Counter()
        return ignored

    def take_ignored_in_catalogue(self) -> Counter[str]:
        """Returns the same for items and users, which another thread decodes."""
        ignored, self._ignored_in_catalogue = self._ignored_in_catalogue, Counter()
        return ignored

    def _plain_event(self, value: bytes | None, record_ms: int | None, now_ms: int) -> Event | None:
        """Decodes our own JSON message in one step. Returns None if it needs a closer look."""
        try:
            event = decode_event(value, record_ms, now_ms, self._types)
        except InvalidRecordError:
            return None
        ids = (
            event.user_id,
            event.item_id or None,
            event.event_id,
            event.previous_id,
            event.list_id,
        )
        ignored = _unknown_fields(value or b"")
        if not NULLS.isdisjoint(ids) or DELETED in ignored:
            return None
        if ignored:
            self._ignored.update(map(quoted, ignored))
        if record_ms and event.timestamp > record_ms:
            event.arrive(record_ms)
        return event

    def _mapped_events(
        self, topic: str, value: bytes | None, record_ms: int | None, now_ms: int
    ) -> Outcomes[Event]:
        mapping = self._events

        def parse(fields: Fields) -> Event:
            fields = mapping.interpret(fields, topic)
            if mapping.types is not None and not has_plain_time(fields):
                read_time(fields, self._date_order, now_ms)
            message = convert(fields, EventMessage)
            event = Event.from_message(message, record_ms, now_ms, self._types)
            if record_ms:
                event.arrive(record_ms)
            return event

        try:
            found, unread = mapping.find(self._record(value))
        except (InvalidRecordError, SkippedError) as refusal:
            return [refusal]
        outcomes = _outcomes(found, parse)
        if unread and Event in map(type, outcomes):
            self._ignored.update(map(quoted, unread))
        return outcomes

    def _date_order(self, text: str) -> DateOrder:
        if order := self._events.date_order or evident_order(text):
            return order
        raise InvalidRecordError(
            f"timestamp could have the day or the month first: {quoted(text)}: "
            "set mapping.date_order"
        )

    def _catalogue[Record](
        self,
        mapping: CatalogueMapping,
        key: bytes | None,
        value: bytes | None,
        parse: Callable[[Fields], Record],
        deleted: Callable[[str], Record],
    ) -> Outcomes[Record]:
        def ignore(path: str) -> None:
            self._ignored_in_catalogue[f"{quoted(path)} of {mapping.kind}"] += 1

        try:
            if value is not None or not key:
                record = self._record(value)
                try:
                    found = mapping.find(record, ignore)
                    return _outcomes(found, lambda own: parse(mapping.interpret(own, ignore)))
                except DeletionError:
                    if not key:
                        raise
            return [deleted(mapping.id_in_key(self._key(key, mapping)))]
        except (InvalidRecordError, SkippedError) as refusal:
            return [refusal]

    def _record(self, value: bytes | None) -> Fields:
        if self._avro and value and value[0] == 0:  # no JSON begins so
            return self._avro.read(value)
        return decode_object(value)

    def _key(self, key: bytes, mapping: CatalogueMapping) -> Any:
        """Returns the text, number or object that a key's bytes stand for."""
        check_size(key)
        if mapping.key_format == "text":
            return parse_key(key)
        may_be_integer = len(key) in _INTEGER_SIZES
        if mapping.key_format == "integer":
            if not may_be_integer:
                raise InvalidRecordError(f"the key has {len(key)} bytes, and an integer has 4 or 8")
            return int.from_bytes(key, signed=True)
        if self._avro and key[0] == 0 and any(key[1:5]):
            try:
                return self._avro.read_key(key)
            except InvalidRecordError:
                if not may_be_integer:
                    raise
        if may_be_integer and not _is_text(key):
            return int.from_bytes(key, signed=True)
        if key[0] == 0:
            raise InvalidRecordError("the key looks like Avro, which needs schema_registry_url")
        return _text_key(key)


def _outcomes[Record](found: list[Fields], parse: Callable[[Fields], Record]) -> Outcomes[Record]:
    outcomes: Outcomes[Record] = []
    errors = []
    for number, fields in enumerate(found, 1):
        try:
            outcomes.append(parse(fields))
        except SkippedError as name:
            outcomes.append(name)
        except InvalidRecordError as error:
            errors.append(f"element {number}: {error}" if len(found) > 1 else str(error))
    if errors:
        more = f" (and {len(errors) - 1} more are invalid)" if len(errors) > 1 else ""
        outcomes.append(InvalidRecordError(errors[0] + more))
    return outcomes


def _is_text(key: bytes) -> bool:
    try:
        return key.decode().isprintable()
    except UnicodeDecodeError:
        return False


def _text_key(key: bytes) -> Any:
    if key.startswith((b"{", b'"')):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(key)
    text = parse_key(key)
    if struct := _CONNECT_STRUCT.fullmatch(text):
        return dict(pair.partition("=")[::2] for pair in re.split(r",(?=\w+=)", struct[1]))
    return text


def _withdrawn(item_id: str) -> ItemRecord:
    return Item(item_id, available=False)


def _unknown_fields(event_json: bytes) -> list[str]:
    try:
        fields = _FIELD_NAMES.decode(event_json)
    except UnicodeDecodeError, msgspec.DecodeError:  # a garbled name spoils no event
        return []
    return [name for name in fields if name not in _EVENT_FIELDS and fields[name] != _NULL]
