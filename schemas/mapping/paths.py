"""Finds values in a record by dotted paths, and names the values that no path leads to."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from schemas.errors import InvalidRecordError
from schemas.fields import unpacked
from schemas.limits import MAX_LIST_ITEMS

Fields = dict[str, Any]
Scopes = Sequence[Fields]
"""The objects that paths are tried in, from a list's element outwards to the whole record."""

NULLS = frozenset(
    {"", "NULL", "Null", "null", "(null)", "\\N", "None", "undefined", "(not set)"}
    | {"NA", "<NA>", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT"}
)
_THROUGH_ENVELOPES = re.compile(r"^(payload\.)?(after\.|before\.)?")


class SkippedError(Exception):
    """A sound record that is none of our messages. The text says what it is."""


class Paths:
    def __init__(
        self,
        by_field: Mapping[str, Sequence[str]] | None = None,
        each: Sequence[str] = (),
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        self.by_field = {name: list(own) for name, own in (by_field or {}).items() if own}
        self.each, self.constants = list(each), dict(constants or {})
        self._read = _as_seen_from_the_row(path for own in self.by_field.values() for path in own)
        self._lists = _as_seen_from_the_row(self.each)
        self._parents = {
            path[: dot.start()]
            for path in self._read | self._lists
            for dot in re.finditer(r"\.", path)
        }

    def overridden(self, names: Iterable[str], constants: Mapping[str, Any]) -> Paths:
        """Returns a copy with more constants, that finds these fields under their own names."""
        by_field = self.by_field | {name: [name] for name in names}
        return Paths(by_field, self.each, {**self.constants, **constants})

    def split(self, scopes: Scopes) -> list[Scopes]:
        """Returns the scopes of each element of the `each` list, or else those of the record."""
        for path in self.each:
            if elements := _elements(first_value(scopes, [path])):
                if len(elements) > MAX_LIST_ITEMS:
                    raise InvalidRecordError(f"{path} has over {MAX_LIST_ITEMS} elements")
                # A bare id has no fields, so the list's own path leads to it.
                return [(own if type(own) is dict else {path: own}, *scopes) for own in elements]
        return [scopes]

    def find(self, scopes: Scopes, standard_names: Collection[str]) -> Fields:
        """Returns each field's value by its paths, or else its standard name, or its constant."""
        fields = {}
        for name, paths in self.by_field.items():
            if (value := first_value(scopes, paths)) is not None:
                fields[name] = value
        for scope in scopes:
            for name, value in scope.items():
                if name in standard_names and value is not None and fields.get(name, "") == "":
                    fields[name] = value
        for name, value in self.constants.items():
            if fields.get(name, "") == "":
                fields[name] = value
        return fields

    def unread(self, row: Fields, standard_names: Collection[str], at: str = "") -> Iterator[str]:
        """Yields the paths of the row's values that no field is read from."""
        for name, value in row.items():
            path = at + name
            if value is None or path in self._read or path in standard_names:
                continue
            if path in self._lists:
                for element in _elements(value):
                    inner = self._unread_in_element(element, standard_names)
                    yield from (f"{path}.{each}" for each in inner)
            elif path not in self._parents:
                yield path
            elif isinstance(value := unpacked(value), dict):
                yield from self.unread(value, standard_names, f"{path}.")

    def reads(self, name: str) -> bool:
        """Returns whether a path ends in, or leads through, a row's field."""
        return name in self._read or name in self._parents or name in self._lists

    def _unread_in_element(self, element: Any, standard_names: Collection[str]) -> Iterator[str]:
        if isinstance(element, dict):
            # A list of the same name inside an element is not split again.
            yield from element.keys() & self._lists
            rest = {name: own for name, own in element.items() if name not in self._lists}
            yield from self.unread(rest, standard_names)


def first_value(scopes: Scopes, paths: Sequence[str]) -> Any:
    """Returns the first value that a path leads to. Text that spells null is the last resort."""
    spelled_null = None
    for scope in scopes:
        for path in paths:
            if (value := _follow(scope, path)) is None:
                continue
            if type(value) is not str or value not in NULLS:
                return value
            spelled_null = spelled_null or value or None
    return spelled_null


def _follow(value: Any, path: str) -> Any:
    """Steps through objects, lists and JSON inside text. A name may itself hold dots."""
    while True:
        if type(value) is str:
            value = unpacked(value)
        if type(value) is dict and path in value:
            return value[path]
        step, _, path = path.partition(".")
        if type(value) is dict:
            while path and step not in value:
                more, _, path = path.partition(".")
                step = f"{step}.{more}"
            value = value.get(step)
        elif type(value) is list:
            value = _element(value, step)
        else:
            return None
        if not path:
            return value


def _element(elements: list[Any], step: str) -> Any:
    """Returns an element by its number, or the value for a key in a list of keys and values."""
    if step.isdecimal():
        return elements[int(step)] if int(step) < len(elements) else None
    pairs = (each for each in elements if isinstance(each, dict) and each.get("key") == step)
    return next(pairs, {}).get("value")


def _elements(value: Any) -> list[Any]:
    """Returns a list's elements. A lone object stands for a list of one."""
    value = unpacked(value)
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []


def _as_seen_from_the_row(paths: Iterable[str]) -> set[str]:
    """Returns the paths, and each also without the steps that lead through an envelope."""
    return {form for path in paths for form in (path, _THROUGH_ENVELOPES.sub("", path))}
