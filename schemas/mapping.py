"""Finds our event in a record of the user's own shape. Kafka's records and files' rows share it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from schemas.errors import InvalidRecordError
from schemas.event_types import ONLY_BUILT_IN
from schemas.fields import parse_duration, quoted

SKIP = "skip"
_IN_SECONDS = {"watch_seconds": "watch_ms", "duration_seconds": "duration_ms"}
FIELDS = (
    *("user_id", "type", "item_id", "timestamp", "event_id", "watch_ms", "duration_ms"),
    *_IN_SECONDS,
)


class SkippedError(Exception):
    """A sound record that is none of our events. The message says what it is."""


class EventMapping:
    def __init__(
        self,
        paths: Mapping[str, Sequence[str]],
        types: Mapping[str, str],
        topic_types: Mapping[str, str],
        min_watch_ms: int,
        short_play: str,
    ) -> None:
        self.paths = {name: list(own) for name, own in paths.items() if own}
        # A field's own name comes last, so that records in our shape are read too.
        self._steps = {
            name: [(path, path.split(".")) for path in [*self.paths.get(name, ()), name]]
            for name in FIELDS
            if name in self.paths or name not in _IN_SECONDS
        }
        self._read_paths = {path for own in self._steps.values() for path, _ in own}
        self._read_parents = {
            ".".join(steps[:length])
            for own in self._steps.values()
            for _, steps in own
            for length in range(1, len(steps))
        }
        self._types = ONLY_BUILT_IN.spellings | {
            name.casefold(): kind for name, kind in types.items()
        }
        self._topic_types = topic_types
        self._min_watch_ms, self._short_play = min_watch_ms, short_play

    def find(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """For each field, the first of its paths that has a value."""
        fields = {}
        for name, alternatives in self._steps.items():
            for path, steps in alternatives:
                value = record[path] if path in record else _follow(record, steps)
                if value is not None and value != "":
                    fields[name] = value
                    break
        return fields

    def unread(self, record: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
        """Yields the paths of the record's values that no field is read from."""
        for name, value in record.items():
            path = prefix + name
            if value is None or path in self._read_paths:
                continue
            if path not in self._read_parents:
                yield path
            elif isinstance(value, dict):
                yield from self.unread(value, f"{path}.")

    def interpret(self, fields: dict[str, Any], topic: str | None = None) -> dict[str, Any]:
        """Gives what `find` found our type and units."""
        name = fields.get("type")
        if isinstance(name, dict | list):
            raise InvalidRecordError("the event's name is an object or a list")
        kind = self._topic_types.get(topic or "") or self._types.get(str(name).casefold(), SKIP)
        if kind == SKIP:
            raise SkippedError("no event name" if name is None else quoted(name))
        for source, target in _IN_SECONDS.items():
            if source in fields:
                fields[target] = parse_duration(fields.pop(source), source, unit_ms=1000)
        if kind == "play" and self._min_watch_ms and "watch_ms" in fields:
            if (parse_duration(fields["watch_ms"], "watch_ms") or 0) < self._min_watch_ms:
                kind = self._short_play
            if kind == SKIP:
                raise SkippedError("a short play")
        fields["type"] = kind
        return fields


def _follow(value: Any, steps: Sequence[str]) -> Any:
    for step in steps:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value
