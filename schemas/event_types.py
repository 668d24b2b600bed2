"""The built-in event types, and those that users declare."""

import re
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from schemas.errors import InvalidRecordError
from schemas.fields import quoted


class EventType(IntEnum):
    """The numbers are stored in databases and bundles, so they never change."""

    CLICK = 0
    PLAY = 1
    FAVOURITE = 2
    DISLIKE = 3
    IMPRESSION = 4
    REFRESH = 5
    CART = 6
    PURCHASE = 7
    SKIP = 8
    IDENTIFY = 9
    # An event of a declared type has one of these, and carries the type's name beside it.
    POSITIVE = 10
    NEGATIVE = 11
    NEUTRAL = 12

    @property
    def label(self) -> str:
        return self.name.lower()


SIGNALS = frozenset({EventType.POSITIVE, EventType.NEGATIVE, EventType.NEUTRAL})
BUILT_IN = tuple(kind for kind in EventType if kind not in SIGNALS)
POSITIVE_TYPES = frozenset(
    {
        EventType.CLICK,
        EventType.PLAY,
        EventType.FAVOURITE,
        EventType.CART,
        EventType.PURCHASE,
        EventType.POSITIVE,
    }
)
NEGATIVE_TYPES = frozenset({EventType.DISLIKE, EventType.SKIP, EventType.NEGATIVE})
WITHOUT_ITEM = frozenset({EventType.REFRESH, EventType.IDENTIFY})

_BUILT_IN_NAMES = {kind.label: kind for kind in BUILT_IN} | {"favorite": EventType.FAVOURITE}
# A declared type's name is also a field of a list's items, a weight and a word in mappings.
_RESERVED_NAMES = frozenset(
    {*_BUILT_IN_NAMES, *(kind.label for kind in SIGNALS)}
    | {"item_id", "user_id", "score", "next", "watch_ms", "reasons", "unknown", "fields", "ignore"}
)
_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")


def check_type_name(name: str) -> str:
    """Returns a declared type's name in lower case, or raises ValueError."""
    name = name.lower()
    if name in _RESERVED_NAMES:
        raise ValueError(f"{name!r} already has a meaning, so it cannot name a declared type")
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"{quoted(name)} cannot name a type: use up to 32 letters, digits and underscores, "
            "starting with a letter"
        )
    return name


class Declaration(NamedTuple):
    signal: EventType
    negative_below: float | None = None

    def signal_of(self, value: float | None) -> EventType:
        if value is not None and self.negative_below is not None and value < self.negative_below:
            return EventType.NEGATIVE
        return self.signal


class EventTypes:
    """The types that one installation accepts."""

    def __init__(self, declared: Mapping[str, Declaration] | None = None) -> None:
        self.declared = dict(declared or {})
        self.labels = [*(kind.label for kind in BUILT_IN), *self.declared]
        self.spellings = {name: kind.label for name, kind in _BUILT_IN_NAMES.items()}
        self.spellings |= {name: name for name in self.declared}

    def parse(self, label: str, value: float | None = None) -> tuple[EventType, str | None]:
        """Returns an event's type, and its name if it is a declared one."""
        name = label.lower()
        if (kind := _BUILT_IN_NAMES.get(name)) is not None:
            return kind, None
        if declaration := self.declared.get(name):
            return declaration.signal_of(value), name
        raise InvalidRecordError(f"type is not one of {', '.join(self.labels)}: {quoted(label)}")

    def signal_now(self, name: str, value: float | None, stored: int) -> int:
        """Returns what a stored event means by today's declaration, or else what it meant then."""
        declaration = self.declared.get(name)
        return declaration.signal_of(value) if declaration else stored


ONLY_BUILT_IN = EventTypes()
