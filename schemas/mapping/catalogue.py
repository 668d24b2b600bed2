"""The rules that make items and users of what the paths found."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import msgspec

from schemas.catalogue import STANDARD_ITEM_FIELDS, is_nested
from schemas.errors import InvalidRecordError
from schemas.fields import Id, convert, parse_id, quoted, unpacked
from schemas.mapping.envelopes import DELETED, DeletionError, open_envelopes
from schemas.mapping.paths import Fields, Paths, Scopes, first_value
from schemas.mapping.values import IN_SECONDS, NEVER_FREE_TEXT, convert_seconds, refuse_null, tidy

KeyFormat = Literal["auto", "text", "integer"]

_PACKED, _FLAGS = ("categories", "restrictions", "embedding"), ("available", "partial")
_ITEM_FIELDS_AS_TEXT = frozenset(_PACKED + _FLAGS)
_TRUTHS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False),
}


@dataclass(frozen=True)
class CatalogueMapping:
    kind: Literal["items", "users"]
    paths: Paths = field(default_factory=Paths)
    names_attributes: bool = False  # if so, a field without a path is no attribute
    key: Sequence[str] = ()
    key_format: KeyFormat = "auto"

    @cached_property
    def id_name(self) -> str:
        return "item_id" if self.kind == "items" else "user_id"

    @cached_property
    def standard_names(self) -> frozenset[str]:
        return STANDARD_ITEM_FIELDS if self.kind == "items" else frozenset({"user_id"})

    @cached_property
    def _never_free_text(self) -> frozenset[str]:
        return NEVER_FREE_TEXT & {*self.standard_names, *self.paths.by_field.keys() & IN_SECONDS}

    @cached_property
    def _maps_nothing(self) -> bool:
        return not (self.paths.names_read or self.paths.constants)

    def find(self, record: Fields, ignore: Callable[[str], None]) -> list[Fields]:
        """Returns the fields of each item or user in the record, and reports the unread ones."""
        scopes, is_deleted = open_envelopes(record)
        if len(scopes) == 1 and not is_deleted and self._maps_nothing:
            return [record]
        elements = self.paths.split(scopes)
        if is_deleted:
            return [self._deleted(own) for own in elements]
        others = [{} if self.names_attributes else self._other_fields(own[0]) for own in elements]
        for path in self.paths.unread(scopes[0], self.standard_names.union(*others, [DELETED])):
            ignore(path)
        found = [
            attributes | self.paths.find(own, self.standard_names)
            for own, attributes in zip(elements, others, strict=True)
        ]
        if len({str(fields.get(self.id_name, id(fields))) for fields in found}) < len(found):
            raise InvalidRecordError(f"the list has one {self.id_name} twice")
        if self.kind == "items" and (len(scopes) > 1 or self.paths.by_field):
            for fields in found:
                self._unpack(fields)
        return found

    def interpret(self, fields: Fields, ignore: Callable[[str], None]) -> Fields:
        """Gives what `find` found our types and units, less what no attribute can hold."""
        if nulls := tidy(fields, self._never_free_text):
            refuse_null(self.id_name, nulls)
        if self.kind == "items":
            if "duration_seconds" in self.paths.by_field:
                convert_seconds(fields)
            if not _ITEM_FIELDS_AS_TEXT.isdisjoint(fields):
                _interpret_item(fields)
        for name in () if self.standard_names.issuperset(fields) else list(fields):
            if name not in self.standard_names and not self._fits_an_attribute(fields[name]):
                ignore(name)
                del fields[name]
        return fields

    def id_in_key(self, key: object) -> str:
        """Returns the id that a tombstone's decoded key names."""
        if isinstance(key, dict) and key.keys() <= {"schema", "payload"}:
            key = key.get("payload")
        if isinstance(key, dict):
            id_paths = self.paths.by_field.get(self.id_name, [])
            last_steps = [path.rpartition(".")[2] for path in id_paths]
            paths = self.key or [*id_paths, *last_steps, self.id_name]
            if len(key) == 1 and not id_paths and not self.key:
                paths = list(key)
            if (value := first_value([key], paths)) is None:
                raise InvalidRecordError(
                    f"the key has no {paths[-1]}, only {quoted(', '.join(key))}: "
                    f"name the id's place in mapping.{self.kind}.key"
                )
            key = value
        fields = {self.id_name: key}
        refuse_null(self.id_name, tidy(fields))
        return parse_id(convert({"key": fields[self.id_name]}, _Key).key, "the key")

    def _fits_an_attribute(self, value: object) -> bool:
        if isinstance(value, list) and self.kind == "items":
            return not is_nested(value) and not any(type(each) is bytes for each in value)
        return not isinstance(value, list | dict | bytes)

    def _unpack(self, fields: Fields) -> None:
        """Reads the lists that other systems can only send as text."""
        for name in fields.keys() - self.standard_names:
            fields[name] = unpacked(fields[name])
        labels = unpacked(fields.get("categories"))
        if isinstance(labels, str) and "|" in labels:
            fields["categories"] = re.findall(r"[^|\s](?:[^|]*[^|\s])?", labels)

    def _other_fields(self, row: Fields) -> Fields:
        return {
            name: value
            for name, value in row.items()
            if name not in self.standard_names
            and name != DELETED
            and name not in self.paths.names_read
        }

    def _deleted(self, scopes: Scopes) -> Fields:
        """Returns the record that does what a tombstone does."""
        fields = {self.id_name: self.paths.find(scopes, {self.id_name}).get(self.id_name)}
        if fields[self.id_name] in (None, ""):  # by default PostgreSQL logs only the primary key
            raise DeletionError("a deletion without an id")
        return fields | {"available": False} if self.kind == "items" else fields


class _Key(msgspec.Struct):
    key: Id


def _interpret_item(fields: Fields) -> None:
    for name in _PACKED:
        if name in fields:
            fields[name] = unpacked(fields[name])
    for name in _FLAGS:
        if isinstance(value := fields.get(name), str | int | float):
            fields[name] = _TRUTHS.get(str(value).lower(), value)
