"""The rules that make items and users of what the paths found."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from schemas.catalogue import STANDARD_ITEM_FIELDS, is_nested
from schemas.errors import InvalidRecordError
from schemas.fields import Id, convert, parse_id, quoted, unpacked
from schemas.mapping.envelopes import DELETED, DeletionError, open_envelopes
from schemas.mapping.paths import Fields, Paths, Scopes, first_value
from schemas.mapping.values import convert_seconds, refuse_null, tidy

KeyFormat = Literal["auto", "text", "integer"]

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

    @property
    def id_name(self) -> str:
        return "item_id" if self.kind == "items" else "user_id"

    @property
    def standard_names(self) -> frozenset[str]:
        return STANDARD_ITEM_FIELDS if self.kind == "items" else frozenset({"user_id"})

    def find(self, record: Fields, ignore: Callable[[str], None]) -> list[Fields]:
        """Returns the fields of each item or user in the record, and reports the unread ones."""
        scopes, is_deleted = open_envelopes(record)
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
        if len(scopes) > 1 or self.paths.by_field:
            for fields in found:
                self._unpack(fields)
        return found

    def interpret(self, fields: Fields, ignore: Callable[[str], None]) -> Fields:
        """Gives what `find` found our types and units, less what no attribute can hold."""
        identity = {self.id_name: fields.pop(self.id_name, None)}
        refuse_null(self.id_name, tidy(identity))
        tidy(fields)
        if "duration_seconds" in self.paths.by_field and self.kind == "items":
            convert_seconds(fields)
        if self.kind == "items":
            _interpret_item(fields)
        for name in [name for name in fields if name not in self.standard_names]:
            value = fields[name]
            is_users_list = self.kind == "users" and isinstance(value, list)
            if is_users_list or is_nested(value) or _holds_bytes(value):
                ignore(name)
                del fields[name]
        return fields if identity[self.id_name] is None else identity | fields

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

    def _unpack(self, fields: Fields) -> None:
        """Reads the lists that other systems can only send as text."""
        for name in fields.keys() - self.standard_names:
            fields[name] = unpacked(fields[name])
        labels = unpacked(fields.get("categories")) if self.kind == "items" else None
        if isinstance(labels, str) and "|" in labels:
            fields["categories"] = re.findall(r"[^|\s](?:[^|]*[^|\s])?", labels)

    def _other_fields(self, row: Fields) -> Fields:
        return {
            name: value
            for name, value in row.items()
            if name not in self.standard_names and name != DELETED and not self.paths.reads(name)
        }

    def _deleted(self, scopes: Scopes) -> Fields:
        """Returns the record that does what a tombstone does."""
        fields = {self.id_name: self.paths.find(scopes, [self.id_name]).get(self.id_name)}
        if fields[self.id_name] in (None, ""):  # by default PostgreSQL logs only the primary key
            raise DeletionError("a deletion without an id")
        return fields | {"available": False} if self.kind == "items" else fields


class _Key(msgspec.Struct):
    key: Id


def _interpret_item(fields: Fields) -> None:
    for name in ("categories", "restrictions", "embedding"):
        if name in fields:
            fields[name] = unpacked(fields[name])
    for name in ("available", "partial"):
        if isinstance(value := fields.get(name), str | int | float):
            fields[name] = _TRUTHS.get(str(value).lower(), value)


def _holds_bytes(value: object) -> bool:
    return any(type(each) is bytes for each in (value if isinstance(value, list) else [value]))
