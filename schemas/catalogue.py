"""Items and users. A record replaces the earlier one with its id, unless it is partial."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec

from schemas.errors import InvalidRecordError
from schemas.fields import Id, Number, Text, convert, parse_duration, parse_id, parse_text, quoted
from schemas.limits import MAX_EMBEDDING_NUMBERS, MAX_LABELS, MAX_LONG_TEXT_CHARACTERS

Labels = Annotated[list[Text | int], msgspec.Meta(max_length=MAX_LABELS)] | Text | int
Attribute = Text | int | float | bool | None
LongText = Annotated[str, msgspec.Meta(max_length=MAX_LONG_TEXT_CHARACTERS)]
_Texts = Annotated[list[Text | int | float], msgspec.Meta(max_length=MAX_LABELS)]
_Embedding = Annotated[list[float], msgspec.Meta(max_length=MAX_EMBEDDING_NUMBERS)]
GivenItemAttribute = LongText | int | float | bool | _Texts | None
ItemAttribute = str | int | float | bool | list[str]
_LARGEST_COORDINATE = 1e30  # its square is still finite
_LARGEST_INTEGER = 2**63 - 1


class ItemMessage(msgspec.Struct):
    """Something that can be recommended. Every other field is an attribute."""

    item_id: Id
    title: Text | int | None = None
    categories: Labels | None = None
    creator: Text | int | None = None
    duration_ms: Number | None = None
    available: bool | None = None
    restrictions: Annotated[
        dict[Text, Labels] | None,
        msgspec.Meta(description="For each user attribute, the values that may see the item."),
    ] = None
    description: LongText | int | None = None
    embedding: Annotated[
        _Embedding | None,
        msgspec.Meta(description="Your own vector, which the model reads in place of the text."),
    ] = None
    partial: Annotated[
        bool | None,
        msgspec.Meta(description="If true, a field that is absent or null keeps its value."),
    ] = None


STANDARD_ITEM_FIELDS = frozenset(ItemMessage.__struct_fields__)


class Item(msgspec.Struct, omit_defaults=True):
    item_id: str
    title: str | None = None
    categories: list[str] = []
    creator: str | None = None
    duration_ms: int | None = None
    available: bool = True
    restrictions: dict[str, list[str]] = {}
    description: str | None = None
    embedding: list[float] | None = None
    attributes: dict[str, ItemAttribute] = {}

    @classmethod
    def from_message(cls, message: ItemMessage, attributes: dict[str, ItemAttribute]) -> Item:
        return cls(
            parse_id(message.item_id, "item_id"),
            None if message.title is None else parse_text(message.title, "title"),
            _parse_labels(message.categories, "categories"),
            None if message.creator is None else parse_text(message.creator, "creator"),
            parse_duration(message.duration_ms, "duration_ms"),
            message.available is not False,
            {
                parse_text(name, "restrictions"): _parse_labels(allowed, "restrictions")
                for name, allowed in (message.restrictions or {}).items()
            },
            None if message.description is None else parse_text(message.description, "description"),
            _parse_embedding(message.embedding),
            attributes,
        )

    def field(self, name: str) -> Any:
        """Returns a standard field or an attribute, or None."""
        if name in STANDARD_ITEM_FIELDS:
            return getattr(self, name, None)
        return self.attributes.get(name)

    def updated(self, fields: Mapping[str, Any]) -> Item:
        """Returns a copy with these standard fields and attributes."""
        standard = {name: own for name, own in fields.items() if name in STANDARD_ITEM_FIELDS}
        others = {name: own for name, own in fields.items() if name not in STANDARD_ITEM_FIELDS}
        return msgspec.structs.replace(self, **standard, attributes=self.attributes | others)

    def to_message(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        attributes = fields.pop("attributes", {})
        return {**fields, **attributes}


class ItemUpdate(msgspec.Struct):
    """A partial record, which changes only the fields that it has."""

    item_id: str
    fields: dict[str, Any]  # as `Item.updated` takes them

    def to_message(self) -> dict[str, Any]:
        return {"item_id": self.item_id, **self.fields, "partial": True}


ItemRecord = Item | ItemUpdate


def parse_item(fields: dict[str, Any]) -> ItemRecord:
    message = convert(fields, ItemMessage)
    item = Item.from_message(message, _parse_item_attributes(fields))
    if not message.partial:
        return item
    # Avro, Parquet and data frames write null for a field that a record does not have.
    given = [name for name in ItemMessage.__struct_fields__ if getattr(message, name) is not None]
    changes = {name: item.field(name) for name in given if name not in ("item_id", "partial")}
    return ItemUpdate(item.item_id, changes | item.attributes)


def merge_items(records: Iterable[ItemRecord]) -> list[Item]:
    """Returns each item as it stands after all of its records."""
    merged: dict[str, Item] = {}
    for record in records:
        if isinstance(record, ItemUpdate):
            earlier = merged.get(record.item_id) or Item(record.item_id)
            merged[record.item_id] = earlier.updated(record.fields)
        else:
            merged[record.item_id] = record
    return list(merged.values())


def is_nested(value: object) -> bool:
    """Returns whether a field holds objects or lists of lists, which no attribute can."""
    if isinstance(value, list):
        return any(isinstance(element, dict | list) for element in value)
    return isinstance(value, dict)


def _parse_item_attributes(fields: Mapping[str, Any]) -> dict[str, ItemAttribute]:
    given = {
        name: value
        for name, value in fields.items()
        if name not in STANDARD_ITEM_FIELDS and value is not None and not is_nested(value)
    }
    if len(given) > MAX_LABELS:
        raise InvalidRecordError(f"the item has over {MAX_LABELS} attributes")
    return {
        parse_id(name, "an attribute's name"): _parse_item_attribute(name, value)
        for name, value in given.items()
        if not (isinstance(value, float) and not math.isfinite(value))  # a data frame's null
    }


def _parse_item_attribute(name: str, value: object) -> ItemAttribute:
    field = f"attribute {quoted(name)}"
    if isinstance(value, list):
        value = [element for element in value if element is not None]
    try:
        checked = msgspec.convert(value, GivenItemAttribute)
    except msgspec.ValidationError as error:
        raise InvalidRecordError(f"{field}: {error}") from None
    if isinstance(checked, list):
        return [parse_text(element, field) for element in checked]
    if isinstance(checked, float) or (
        isinstance(checked, int) and abs(checked) <= _LARGEST_INTEGER
    ):
        return checked
    return parse_text(checked, field)


def _parse_embedding(embedding: list[float] | None) -> list[float] | None:
    if embedding and not all(abs(number) <= _LARGEST_COORDINATE for number in embedding):
        raise InvalidRecordError("embedding holds NaN, infinity or a number past 1e30")
    return embedding or None


class UserMessage(msgspec.Struct):
    """A user's profile. Every field beside the id is a categorical attribute."""

    user_id: Id


class User(msgspec.Struct):
    user_id: str
    attributes: dict[str, str] = {}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> User:
        if len(fields) > MAX_LABELS + 1:
            raise InvalidRecordError(f"the user has over {MAX_LABELS} attributes")
        return cls(
            parse_id(convert(fields, UserMessage).user_id, "user_id"),
            {
                parse_id(name, "an attribute's name"): _parse_attribute(name, value)
                for name, value in fields.items()
                if name != "user_id" and value is not None
            },
        )

    def to_fields(self) -> dict[str, str]:
        return {"user_id": self.user_id, **self.attributes}


def _parse_labels(labels: Labels | None, field: str) -> list[str]:
    if labels is None:
        return []
    return [parse_text(label, field) for label in (labels if type(labels) is list else [labels])]


def _parse_attribute(name: str, value: object) -> str:
    field = f"attribute {name!r:.60}"
    try:
        text = parse_text(msgspec.convert(value, Attribute), field)
    except msgspec.ValidationError as error:
        raise InvalidRecordError(f"{field}: {error}") from None
    return text.lower() if isinstance(value, bool) else text
