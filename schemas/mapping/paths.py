"""Finds values in a record by dotted paths, and names the values that no path leads to."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from schemas.errors import InvalidRecordError
from schemas.fields import unpacked
from schemas.limits import MAX_LIST_ITEMS

Fields = dict[str, Any]
Scopes = Sequence[Fields]
"""The objects that paths are tried in, from a list's element outwards to the whole record."""
_Route = tuple[str, list[str]]  # a name in a scope, and the steps from there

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
        self._routes = {name: _routes(own) for name, own in self.by_field.items()}
        self._each_routes = {path: _routes([path]) for path in self.each}
        self._read = _as_seen_from_the_row(path for own in self.by_field.values() for path in own)
        self._lists = _as_seen_from_the_row(self.each)
        self._parents = {
            path[: dot.start()]
            for path in self._read | self._lists
            for dot in re.finditer(r"\.", path)
        }
        self.names_read = frozenset(self._read | self._parents | self._lists)
        """The fields of a row that a path ends in, or leads through."""

    def overridden(self, names: Iterable[str], constants: Mapping[str, Any]) -> Paths:
        """Returns a copy with more constants, that finds these fields under their own names."""
        by_field = self.by_field | {name: [name] for name in names}
        return Paths(by_field, self.each, {**self.constants, **constants})

    def split(self, scopes: Scopes) -> list[Scopes]:
        """Returns the scopes of each element of the `each` list, or else those of the record."""
        for path, routes in self._each_routes.items():
            if elements := _elements(_first_value(scopes, routes)):
                if len(elements) > MAX_LIST_ITEMS:
                    raise InvalidRecordError(f"{path} has over {MAX_LIST_ITEMS} elements")
                # A bare id has no fields, so the list's own path leads to it.
                return [(own if type(own) is dict else {path: own}, *scopes) for own in elements]
        return [scopes]

    def find(self, scopes: Scopes, standard_names: Set[str]) -> Fields:
        """Returns each field's value by its paths, or else its standard name, or its constant."""
        fields = {}
        for name, routes in self._routes.items():
            if (value := _first_value(scopes, routes)) is not None:
                fields[name] = value
        for scope in scopes:
            for name in scope:
                if name in standard_names and fields.get(name) in (None, ""):
                    fields[name] = scope[name]
        for name in self.constants:
            if fields.get(name) in (None, ""):
                fields[name] = self.constants[name]
        return fields

    def unread(self, row: Fields, standard_names: Set[str], at: str = "") -> list[str]:
        """Returns the paths of the row's values that no field is read from."""
        paths = []
        for name, value in row.items():
            path = at + name
            if value is None or path in self._read or path in standard_names:
                continue
            if path in self._lists:
                for element in _elements(value):
                    paths += [f"{path}.{own}" for own in self._unread_in(element, standard_names)]
            elif path not in self._parents:
                paths.append(path)
            elif type(value) is dict or type(value := unpacked(value)) is dict:
                paths += self.unread(value, standard_names, f"{path}.")
        return paths

    def _unread_in(self, element: Any, standard_names: Set[str]) -> list[str]:
        if not isinstance(element, dict):
            return []
        # A list of the same name inside an element is not split again.
        rest = {name: own for name, own in element.items() if name not in self._lists}
        return [*(element.keys() - rest.keys()), *self.unread(rest, standard_names)]


def first_value(scopes: Scopes, paths: Sequence[str]) -> Any:
    return _first_value(scopes, _routes(paths))


def _routes(paths: Iterable[str]) -> list[_Route]:
    """A column's own name may hold dots, so each start of a path could be the first step."""
    return [
        (".".join(steps[:length]), steps[length:])
        for steps in (path.split(".") for path in paths)
        for length in range(len(steps), 0, -1)
    ]


def _first_value(scopes: Scopes, routes: Sequence[_Route]) -> Any:
    """Steps through objects, lists and JSON inside text. A spelling of null is the last resort."""
    spelled_null = None
    for scope in scopes:
        for name, steps in routes:
            if name not in scope:
                continue
            value = scope[name]
            for step in steps:
                if type(value) is dict or type(value := unpacked(value)) is dict:
                    value = value.get(step)
                else:
                    value = _element(value, step) if type(value) is list else None
            if type(value) is str and value in NULLS:
                spelled_null = spelled_null or value or None
            elif value is not None:
                return value
    return spelled_null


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
