"""Finds our fields among a file's columns."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

from schemas.errors import StreamrecError
from schemas.mapping.envelopes import ENVELOPE_NAMES
from schemas.mapping.events import CONTEXT, DETAILS, SHAPE_NAMES
from schemas.mapping.paths import Paths
from stream_app.ingest.time_columns import ambiguous, choose_times

Kind = Literal["events", "items", "users", "pairs"]

# A field's usual names, without case or punctuation, in groups from the best to the least likely.
_USER_ID = ("userid", "user uid customerid visitorid memberid listenerid")
_ITEM_ID = ("itemid", "item productid movieid trackid songid videoid contentid")
FIELDS: dict[Kind, dict[str, tuple[str, ...]]] = {
    "events": {
        "user_id": _USER_ID,
        "item_id": _ITEM_ID,
        "type": ("type", "eventtype event action", "eventname"),
        "event_id": ("eventid",),
        "watch_ms": ("watchms", "msplayed"),
        "duration_ms": ("durationms",),
        "watch_seconds": (),
        "duration_seconds": (),
        "value": ("value", "eventvalue", "rating", "price"),
        "context": ("context",),
        "surface": ("surface",),
        "list_id": ("listid",),
        "previous_id": ("previousid",),
        "time_of_day": (),
        "timestamp": ("timestamp", "time ts date datetime eventtime createdat"),
    },
    "items": {
        "item_id": ("itemid", f"{_ITEM_ID[1]} id"),
        "title": ("title", "name", "movietitle"),
        "categories": ("categories", "category genres genre tags"),
        "creator": ("creator", "artist author"),
        "duration_ms": ("durationms",),
        "duration_seconds": (),
        **{
            name: (name,) for name in "available restrictions description embedding partial".split()
        },
    },
    "users": {"user_id": ("userid", f"{_USER_ID[1]} id")},
    "pairs": {"user_id": _USER_ID, "item_id": _ITEM_ID},
}
_WITHOUT_A_COLUMN = {
    "timestamp": "pass --in-order if the rows are in the order of the events",
    "type": "give all rows one with --type click",
}
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # as pandas names them
_NAME_OF_AN_ID = re.compile(r"(?i:(.*[_ .-])?(id|sku|asin|isbn))|.*[a-z]I[dD]")


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", _RECBOLE_TYPE.sub("", name).casefold())


@dataclass(frozen=True)
class Columns:
    kind: Kind
    chosen: Mapping[str, str]  # a field, and the column's name or number that the user gave for it
    paths: Paths  # the mapping's
    needed: Sequence[str] = ()  # the fields that a table must have, beside the ids
    header: bool | None = None  # whether a text file has one, if the user said so
    finds_times: bool = True  # also in columns with an unusual name

    def __post_init__(self) -> None:
        for name in (
            (*self.chosen, *self.paths.constants) if self.kind in ("events", "pairs") else ()
        ):
            if name not in FIELDS[self.kind] and not name.startswith(CONTEXT):
                fields = ", ".join(FIELDS[self.kind])
                raise StreamrecError(f"{name} is no field: the fields of {self.kind} are {fields}")

    @property
    def required(self) -> list[str]:
        """The ids that need a column. With `each`, they may be inside the list."""
        ids = [name for name in ("user_id", "item_id") if name in FIELDS[self.kind]]
        return [name for name in ids if name not in self.paths.constants and not self.paths.each]

    @property
    def numbered(self) -> dict[str, int]:
        numbers = {field: int(own) for field, own in self.chosen.items() if own.isdecimal()}
        return {field: number - 1 for field, number in numbers.items() if number}

    @property
    def are_all_numbered(self) -> bool:
        return bool(self.numbered) and self.numbered.keys() >= set(self.required)

    def are_named_in(self, cells: Sequence[str]) -> bool:
        """Returns whether a row names the required columns, as a header does."""
        names = set(map(plain, cells))
        named = [field for field in self.required if field not in self.numbered]
        if "previousid" in names and "user_id" in named:  # logins have no item
            named = ["user_id"]
        return not self.are_all_numbered and all(
            self.is_mapped(field, cells) or any(names & own for own in self._groups(field))
            for field in named
        )

    def is_header(self, first: Sequence[str], later: Sequence[Sequence[str]]) -> bool:
        """Returns whether the first row is a header, where the columns are given by number."""
        ids = {self.numbered[field]: FIELDS[self.kind][field] for field in self.required}
        if self.header or any(plain(first[at]) in " ".join(ids[at]).split() for at in ids):
            return True
        below = list(zip_longest(first, *later, fillvalue=""))
        if any(name[:1].isdigit() for name in first):
            return False
        if any(_only_below(below[place], r"^\d+$") for place in ids):
            return True
        return not re.search(r"\d", "".join(first)) and (
            any(
                _only_below(cells, r"\d" if at in ids else r"^-?\d")
                for at, cells in enumerate(below)
            )
            or any(_NAME_OF_AN_ID.fullmatch(first[place]) for place in ids)
        )

    def is_mapped(self, field: str, names: Sequence[str]) -> bool:
        """Returns whether the mapping looks for a field in one of the columns."""
        paths = () if field in self.chosen else self.paths.by_field.get(field, ())
        return any(f"{path}.".startswith(f"{name}.") for path in paths for name in names)

    def locate(
        self, names: Sequence[str], sample: Callable[[int], Sequence[Any]]
    ) -> dict[str, int]:
        """Returns the place of each field, and of each column that is passed on by its name."""
        fields, plains = FIELDS[self.kind], list(map(plain, names))
        places = {field: place for field, place in self.numbered.items() if place < len(names)}
        is_foreign = self.kind == "events" and any(
            self.is_mapped(field, [name for name in names if name != field])
            for field in SHAPE_NAMES
        )
        for field in dict.fromkeys([*self.chosen, *fields]):
            is_guess = field not in self.chosen
            if field in self.numbered or self.is_mapped(field, names):
                continue
            if is_guess and is_foreign and field in DETAILS:
                continue
            free = [at for at in range(len(names)) if not is_guess or at not in places.values()]
            groups = ([at for at in free if plains[at] in own] for own in self._groups(field))
            found = next(filter(None, groups), [])
            if field == "timestamp" and is_guess and (found or self.finds_times):
                times = choose_times(
                    [names[at] for at in found], {names[at]: sample(at) for at in free}
                )
                for own, name in times.items():
                    places.setdefault(own, names.index(name))
            elif len(found) > 1:
                raise ambiguous(field, [names[at] for at in found])
            elif found:
                places[field] = found[0]
        for place, name in enumerate(names):
            if self._passes_on(name, place in places.values(), is_foreign):
                places.setdefault(
                    name if name in self.paths.names_read else _attribute(name), place
                )
        return places

    def sources(self, located: Mapping[str, str]) -> dict[str, str]:
        """Returns the column or the paths that each field is read from, without attributes."""
        own = {
            field: name
            for field, name in located.items()
            if field in self.chosen
            or (
                (field in FIELDS[self.kind] or field.startswith(CONTEXT))
                and field not in self.paths.names_read
            )
        }
        has_inside = self.paths.each or not ENVELOPE_NAMES.isdisjoint(located)
        return {
            field: ", ".join(paths)
            for field, paths in self.paths.by_field.items()
            if has_inside or self.is_mapped(field, list(located))
        } | own

    def check(self, taken: Mapping[str, str], names: Sequence[str]) -> None:
        """Refuses a table that lacks a column."""
        needed = [name for name in self.needed if name not in self.paths.constants]
        required = [
            name for name in self.required if name != "item_id" or "previous_id" not in taken
        ]
        in_envelope = not {"payload", "after"}.isdisjoint(names) and not {*required} & {*taken}
        for field in self.chosen if in_envelope else (*required, *self.chosen, *needed):
            if field not in taken:
                advice = _WITHOUT_A_COLUMN.get(field, f"pass --constant {field}=VALUE")
                raise StreamrecError(
                    f"no column for {field} among {', '.join(names):.200}: name it with --column "
                    f"{field}=COLUMN, or {advice}"
                )

    def _passes_on(self, name: str, is_taken: bool, is_foreign: bool) -> bool:
        if name in self.paths.names_read or name in ENVELOPE_NAMES:
            return name not in self.chosen
        if self.kind in ("items", "users"):
            return not is_taken and not _ROW_NUMBERS.fullmatch(name.strip())
        return self.kind == "events" and name.startswith(CONTEXT) and not is_foreign

    def _groups(self, field: str) -> list[set[str]]:
        if field in self.chosen:
            return [{plain(self.chosen[field])}]
        return [set(group.split()) for group in FIELDS[self.kind][field]]


def _only_below(column: Sequence[str], pattern: str) -> bool:
    """Returns whether the filled cells of a column fit a pattern, and its first does not."""
    name, *cells = (
        bool(re.search(pattern, cell)) for cell in (column[0], *filter(None, column[1:]))
    )
    return bool(column[0] and cells) and not name and all(cells)


def _attribute(name: str) -> str:
    return _RECBOLE_TYPE.sub("", name.strip())
