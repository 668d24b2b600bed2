"""Finds our fields among a file's columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from dataclasses import field as default
from typing import Literal

from schemas.errors import StreamrecError
from schemas.mapping.events import CONTEXT, DETAILS

Kind = Literal["events", "items", "users", "pairs"]

# Each field's own name, then its usual other spellings, all without case or punctuation.
_USER_ID = ("userid", "user", "uid", "customerid", "visitorid", "memberid", "listenerid")
_ITEM_ID = ("itemid", "item", "productid", "movieid", "trackid", "songid", "videoid", "contentid")
_SPELLINGS: dict[Kind, dict[str, tuple[str, ...]]] = {
    "events": {
        "user_id": _USER_ID,
        "item_id": _ITEM_ID,
        "type": ("type", "eventtype", "event", "action"),
        "timestamp": ("timestamp", "time", "ts", "date", "datetime", "eventtime", "createdat"),
        "event_id": ("eventid",),
        "watch_ms": ("watchms",),
        "duration_ms": ("durationms",),
        "value": ("value", "rating", "price"),
        "context": ("context",),
        "surface": ("surface",),
        "list_id": ("listid",),
        "previous_id": ("previousid",),
    },
    "items": {
        "item_id": (*_ITEM_ID, "id"),
        "title": ("title", "name"),
        "categories": ("categories", "category", "genres", "genre", "tags"),
        "creator": ("creator", "artist", "author"),
        "duration_ms": ("durationms",),
        "available": ("available",),
        "restrictions": ("restrictions",),
        "description": ("description",),
        "embedding": ("embedding",),
        "partial": ("partial",),
    },
    "users": {"user_id": (*_USER_ID, "id")},
    "pairs": {"user_id": _USER_ID, "item_id": _ITEM_ID},
}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Columns:
    kind: Kind
    chosen: Mapping[str, str]  # a field, and the column's name or number that the user gave for it
    paths: Mapping[str, Sequence[str]] = default(default_factory=dict)  # the mapping's, by field

    def __post_init__(self) -> None:
        fields = _SPELLINGS[self.kind]
        unknown = {name for name in self.chosen.keys() - fields if not name.startswith(CONTEXT)}
        if self.kind in ("events", "pairs") and unknown:
            raise StreamrecError(
                f"--column {min(unknown)}: the fields of {self.kind} are {', '.join(fields)}"
            )

    @property
    def required(self) -> tuple[str, ...]:
        names = ("user_id",) if "previous_id" in self.chosen else ("user_id", "item_id")
        return tuple(name for name in names if name in _SPELLINGS[self.kind])

    @property
    def numbered(self) -> dict[str, int]:
        return {name: int(source) - 1 for name, source in self.chosen.items() if _is_number(source)}

    def are_named_in(self, cells: Sequence[str]) -> bool:
        """Whether a row reads as a header."""
        names = set(map(_plain, cells))
        if all(field in self.numbered for field in self.required):
            return any(names.intersection(_SPELLINGS[self.kind][field]) for field in self.required)
        named = [field for field in self.required if field not in self.numbered]
        if self.kind == "events" and "previousid" in names:
            named = [field for field in named if field != "item_id"]
        return all(
            names.intersection(self._spellings(field)) or self.mapped(field, cells)
            for field in named
        )

    def mapped(self, field: str, names: Sequence[str]) -> dict[str, int]:
        """The places of the columns that the mapping's paths for a field begin in."""
        paths = () if field in self.chosen else self.paths.get(field, ())
        starts = {start for path in paths for start in (path, path.partition(".")[0])}
        return {name: place for place, name in enumerate(names) if name in starts}

    def locate(self, names: Sequence[str]) -> dict[str, int]:
        """The place of each field that is among `names`."""
        places = self.numbered
        plain = list(map(_plain, names))
        for field in dict.fromkeys([*self.chosen, *_SPELLINGS[self.kind]]):
            if field in places or self.mapped(field, names):
                continue
            if field in DETAILS and field not in self.chosen and self._is_foreign(names):
                continue
            own_name, *others = self._spellings(field)
            free = [place for place in range(len(names)) if place not in places.values()]
            free = list(range(len(names))) if field in self.chosen else free
            found = [place for place in free if plain[place] == own_name]
            found = found or [place for place in free if plain[place] in others]
            if field == "value":
                found = sorted(found, key=lambda place: plain[place] == "price")[:1]
            if len(found) > 1:
                both = " and ".join(repr(names[place]) for place in found)
                raise StreamrecError(
                    f"{both} could each be {field}: choose with --column {field}=..."
                )
            if found:
                places[field] = found[0]
        for field in self.paths:
            places |= {
                name: place
                for name, place in self.mapped(field, names).items()
                if name not in self.chosen
            }
        if self.kind == "events" and not self._is_foreign(names):
            for place, name in enumerate(names):
                if name.startswith(CONTEXT):
                    places.setdefault(name, place)
        if self.kind in ("items", "users"):
            for place, name in enumerate(names):
                if place not in places.values() and name.strip():
                    places.setdefault(name.strip(), place)
        return places

    def _is_foreign(self, names: Sequence[str]) -> bool:
        return any(
            self.mapped(name, names).keys() - {name} for name in ("user_id", "type", "item_id")
        )

    def _spellings(self, field: str) -> tuple[str, ...]:
        return (
            (_plain(self.chosen[field]),) if field in self.chosen else _SPELLINGS[self.kind][field]
        )


def _is_number(source: str) -> bool:
    return source.isdecimal() and int(source) > 0
