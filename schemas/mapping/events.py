"""The rules that make events of what the paths found."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from schemas.errors import InvalidRecordError
from schemas.event import EventMessage
from schemas.fields import parse_duration, quoted, unpacked
from schemas.limits import MAX_ID_CHARACTERS
from schemas.mapping.envelopes import OPERATION_NAMES, open_envelopes
from schemas.mapping.paths import Fields, Paths, Scopes, SkippedError
from schemas.mapping.times import DateOrder
from schemas.mapping.values import IN_SECONDS, convert_seconds, refuse_null, tidy

IGNORE = "ignore"
CONTEXT = "context."  # how the field for one name of the context begins
_MESSAGE_NAMES = frozenset(EventMessage.__struct_fields__)
EVENT_FIELDS = (*EventMessage.__struct_fields__, "time_of_day", *IN_SECONDS)
# Other systems use these names for other things, such as a `context` that holds IP addresses.
DETAILS = frozenset({"value", "context", "surface", "list_id", "previous_id"})
_BASIC_NAMES = _MESSAGE_NAMES - DETAILS
_PLAIN_NAMES = _MESSAGE_NAMES - {"context"}
SHAPE_NAMES = ("user_id", "item_id", "type")  # where these are tells our shape from another


@dataclass(frozen=True)
class EventMapping:
    paths: Paths = field(default_factory=Paths)
    types: Mapping[str, str] | None = None  # by lower-case name; None lets only our own names in
    topic_types: Mapping[str, str] = field(default_factory=dict)
    min_watch_ms: int = 0
    short_play: str = "click"
    date_order: DateOrder | None = None

    def find(self, record: Fields, known: Fields | None = None) -> tuple[list[Fields], list[str]]:
        """Returns the fields of each event in the record, and the paths of what is not read.

        An event takes the `known` fields wherever it has no value of its own.
        """
        scopes, is_deleted = open_envelopes(record)
        if is_deleted and not self._names_events_by_operation():
            raise SkippedError("a deletion")
        found, names = [], _BASIC_NAMES
        for own in self.paths.split(scopes):
            fields = self.paths.find(own, _BASIC_NAMES)
            if self.types is None or _has_our_shape(fields, own):
                fields = self.paths.find(own, names := _MESSAGE_NAMES)
            if known:
                fields |= {name: known[name] for name in known if self._lacks(fields, name)}
            found.append(fields)
        if len(found) > 1:
            _tell_apart(found)
        unread = self.paths.unread(scopes[0], names)
        return found, [path for path in unread if path not in known] if known else unread

    def interpret(self, fields: Fields, topic: str | None = None) -> Fields:
        """Gives what `find` found our types and units, or raises SkippedError."""
        nulls = tidy(fields)
        if self.types is not None:
            fields["type"] = self._type(fields, self.types, topic)
        if nulls:
            refuse_null("user_id", nulls)
            if str(fields.get("type")).lower() not in ("refresh", "identify"):
                refuse_null("item_id", nulls)
        if not _PLAIN_NAMES.issuperset(fields):
            convert_seconds(fields)
            gather_context(fields)
        if self.min_watch_ms and fields["type"] == "play":
            watch_ms = parse_duration(fields.get("watch_ms"), "watch_ms")
            if watch_ms is not None and watch_ms < self.min_watch_ms:
                if self.short_play == IGNORE:
                    raise SkippedError("a short play")
                fields["type"] = self.short_play
        return fields

    def _type(self, fields: Fields, types: Mapping[str, str], topic: str | None) -> str:
        name = fields.get("type")
        if isinstance(name, dict | list):
            raise InvalidRecordError("the event's name is an object or a list")
        kind = self.topic_types.get(topic or "") or types.get(str(name).casefold(), IGNORE)
        if kind == IGNORE:
            raise SkippedError("no event name" if name is None else quoted(name))
        if kind == "identify":
            user_id, previous_id = fields.get("user_id"), fields.get("previous_id")
            if user_id is None or previous_id is None or str(user_id) == str(previous_id):
                raise SkippedError(f"{quoted(name or kind)} without two ids")
        return kind

    def _lacks(self, fields: Fields, name: str) -> bool:
        return fields.get(name) in (None, self.paths.constants.get(name))

    def _names_events_by_operation(self) -> bool:
        paths = self.paths.by_field.get("type", ())
        return any(path.rpartition(".")[2] in OPERATION_NAMES for path in paths)


def _has_our_shape(fields: Fields, scopes: Scopes) -> bool:
    """Returns whether the user, item and type stand under our names, beside no nested context."""
    for name in SHAPE_NAMES:
        if name in fields and fields[name] not in [scope.get(name) for scope in scopes]:
            return False
    return all(is_context(scope["context"]) for scope in scopes if scope.get("context"))


def is_context(value: object) -> bool:
    """Returns whether a value is an object of plain values, or the JSON of one."""
    value = unpacked(value)
    return isinstance(value, dict) and not any(
        isinstance(each, dict | list) for each in value.values()
    )


def gather_context(fields: Fields) -> None:
    """Makes one object of the `context` field and the `context.NAME` fields."""
    context = unpacked(fields.pop("context", None) or None)
    named = {name: own for name, own in fields.items() if name.startswith(CONTEXT)}
    if named and isinstance(context, dict | None):
        tidy(named)
        context = (context or {}) | {name.removeprefix(CONTEXT): named[name] for name in named}
    for name in named:
        del fields[name]
    if context is not None:
        fields["context"] = context


def _tell_apart(events: Sequence[Fields]) -> None:
    """Numbers the events of one record that share an id, or the store would keep only one."""
    seen: Counter[str] = Counter()
    for fields in events:
        own = {"event_id": fields.get("event_id")}
        if tidy(own) or type(own["event_id"]) not in (str, int):
            continue
        shared = str(own["event_id"])
        seen[shared] += 1
        if seen[shared] > 1 and len(shared) <= MAX_ID_CHARACTERS:
            numbered = f"{shared}#{seen[shared]}"
            if len(numbered) > MAX_ID_CHARACTERS:
                numbered = hashlib.sha256(numbered.encode()).hexdigest()
            fields["event_id"] = numbered
