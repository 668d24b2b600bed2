"""The rules that make events of what the paths found."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from schemas.errors import InvalidRecordError
from schemas.event import EventMessage
from schemas.fields import parse_duration, quoted, unpacked
from schemas.limits import MAX_ID_CHARACTERS
from schemas.mapping.paths import Fields, Paths, Scopes, SkippedError, first_value

IGNORE = "ignore"
CONTEXT = "context."  # how the field for one name of the context begins
_IN_SECONDS = {"watch_seconds": "watch_ms", "duration_seconds": "duration_ms"}
_ALL_NAMES = frozenset(EventMessage.__struct_fields__)
# Other systems use these names for other things, such as a `context` that holds IP addresses.
DETAILS = frozenset({"value", "context", "surface", "list_id", "previous_id"})
_BASIC_NAMES = _ALL_NAMES - DETAILS


@dataclass(frozen=True)
class EventMapping:
    paths: Paths
    types: Mapping[str, str]  # by the event's name, in lower case
    topic_types: Mapping[str, str]
    min_watch_ms: int
    short_play: str

    def find(self, record: Fields) -> list[Fields]:
        """Returns the fields of each event that the record holds."""
        found = [
            self.paths.find(scopes, self._standard_names(scopes))
            for scopes in self.paths.split([record])
        ]
        if len(found) > 1:
            _tell_apart(found)
        return found

    def unread(self, record: Fields) -> Iterator[str]:
        """Yields the paths of the record's values that no field is read from."""
        return self.paths.unread(record, self._standard_names(self.paths.split([record])[0]))

    def interpret(self, fields: Fields, topic: str | None = None) -> Fields:
        """Gives what `find` found our type and units, or raises SkippedError."""
        name = fields.get("type")
        if isinstance(name, dict | list):
            raise InvalidRecordError("the event's name is an object or a list")
        kind = self.topic_types.get(topic or "") or self.types.get(str(name).casefold(), IGNORE)
        if kind == IGNORE:
            raise SkippedError("no event name" if name is None else quoted(name))
        if kind == "identify" and not _has_two_ids(fields):
            raise SkippedError(f"{quoted(name or kind)} without two ids")
        for source, target in _IN_SECONDS.items():
            if source in fields:
                fields[target] = parse_duration(fields.pop(source), source, unit_ms=1000)
        if kind == "play" and self.min_watch_ms and "watch_ms" in fields:
            if (parse_duration(fields["watch_ms"], "watch_ms") or 0) < self.min_watch_ms:
                kind = self.short_play
            if kind == IGNORE:
                raise SkippedError("a short play")
        fields["type"] = kind
        return gather_context(fields)

    def _standard_names(self, scopes: Scopes) -> frozenset[str]:
        """Returns the names that count without a path: all of them only in our own shape."""
        for name in ("user_id", "type", "item_id"):
            by_path = first_value(scopes, self.paths.by_field.get(name, ()))
            if by_path is not None and by_path != first_value(scopes, [name]):
                return _BASIC_NAMES
        context = first_value(scopes, ["context"])
        return _ALL_NAMES if context is None or is_context(context) else _BASIC_NAMES


def is_context(value: object) -> bool:
    """Returns whether a value is an object of plain values, or the JSON of one."""
    value = unpacked(value)
    return isinstance(value, dict) and not any(
        isinstance(each, dict | list) for each in value.values()
    )


def gather_context(fields: Fields) -> Fields:
    """Makes one object of the `context` field and the `context.NAME` fields."""
    context = unpacked(fields.get("context", {}))
    for name in [name for name in fields if name.startswith(CONTEXT)]:
        if isinstance(context, dict):
            context = {**context, name.removeprefix(CONTEXT): fields.pop(name)}
    if context:
        fields["context"] = context
    return fields


def _has_two_ids(fields: Fields) -> bool:
    ids = {str(fields[name]) for name in ("user_id", "previous_id") if name in fields}
    return len(ids) == 2


def _tell_apart(events: Sequence[Fields]) -> None:
    """Numbers the events of one record that share an id, or the store would keep only one."""
    seen: Counter[str] = Counter()
    for fields in events:
        if not isinstance(fields.get("event_id"), str | int):
            continue
        shared = str(fields["event_id"])
        seen[shared] += 1
        if seen[shared] > 1 and len(shared) <= MAX_ID_CHARACTERS:
            own = f"{shared}#{seen[shared]}"
            is_short = len(own) <= MAX_ID_CHARACTERS
            fields["event_id"] = own if is_short else hashlib.sha256(own.encode()).hexdigest()
