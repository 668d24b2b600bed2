"""Finds values in a record by dotted paths, and names the values that no path leads to."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from schemas.errors import InvalidRecordError
from schemas.fields import unpacked
from schemas.limits import MAX_LIST_ITEMS

Fields = dict[str, Any]
Scopes = Sequence[Fields]
"""The objects that paths are tried in, from a list's element outwards to the whole record."""


class SkippedError(Exception):
    """A sound record that is none of our messages. The text says what it is."""


class Paths:
    def __init__(self, paths: Mapping[str, Sequence[str]], each: Sequence[str] = ()) -> None:
        self.by_field = {name: list(own) for name, own in paths.items() if own}
        self.each = list(each)
        self._read = {path for own in self.by_field.values() for path in own}
        self._parents = _parents([*self._read, *self.each])

    def split(self, scopes: Scopes) -> list[Scopes]:
        """Returns the scopes of each element of the `each` list, or else those of the record."""
        for path in self.each:
            elements = unpacked(first_value(scopes, [path]))
            if isinstance(elements, dict):
                elements = [elements]
            if not elements or not isinstance(elements, list):
                continue
            if len(elements) > MAX_LIST_ITEMS:
                raise InvalidRecordError(f"{path} has over {MAX_LIST_ITEMS} elements")
            # A bare id has no fields, so the list's own path leads to it.
            return [(own if isinstance(own, dict) else {path: own}, *scopes) for own in elements]
        return [scopes]

    def find(self, scopes: Scopes, standard_names: Iterable[str]) -> Fields:
        """Returns each field's value by its paths, or else by its standard name."""
        fields = {}
        for name, paths in self.by_field.items():
            if (value := first_value(scopes, paths)) is not None:
                fields[name] = value
        for scope in scopes:
            for name in standard_names:
                if name in scope and name not in fields and _is_given(scope[name]):
                    fields[name] = scope[name]
        return fields

    def unread(self, record: Fields, standard_names: Collection[str]) -> Iterator[str]:
        """Yields the paths of the record's values that no field is read from."""
        return self._unread(record, standard_names, "")

    def _unread(self, record: Fields, standard_names: Collection[str], start: str) -> Iterator[str]:
        for name, value in record.items():
            path = start + name
            if value is None or path in self._read or path in standard_names:
                continue
            if path in self.each:
                elements = unpacked(value)
                for element in elements if isinstance(elements, list) else [elements]:
                    if isinstance(element, dict):
                        inner = self._unread(element, standard_names, "")
                        yield from (f"{path}.{each}" for each in inner)
            elif path not in self._parents:
                yield path
            elif isinstance(value := unpacked(value), dict):
                yield from self._unread(value, standard_names, f"{path}.")


def first_value(scopes: Scopes, paths: Sequence[str]) -> Any:
    for scope in scopes:
        for path in paths:
            if _is_given(value := _follow(scope, path)):
                return value
    return None


def _is_given(value: object) -> bool:
    return value is not None and value != ""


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


def _parents(paths: Iterable[str]) -> set[str]:
    return {path[:place] for path in paths for place, sign in enumerate(path) if sign == "."}
