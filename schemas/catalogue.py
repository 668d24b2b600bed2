"""Items and users. A record replaces the earlier one with its id, unless it is partial."""

from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

from schemas.errors import InvalidRecordError
from schemas.fields import Id, Number, Text, convert, parse_duration, parse_id, parse_text
from schemas.limits import MAX_LABELS

Labels = Annotated[list[Text | int], msgspec.Meta(max_length=MAX_LABELS)] | Text | int
Attribute = Text | int | float | bool | None


class ItemMessage(msgspec.Struct):
    """Something that can be recommended. Unknown fields are ignored."""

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
    partial: Annotated[
        bool | None,
        msgspec.Meta(description="If true, a field that is absent or null keeps its value."),
    ] = None


class Item(msgspec.Struct, omit_defaults=True):
    item_id: str
    title: str | None = None
    categories: list[str] = []
    creator: str | None = None
    duration_ms: int | None = None
    available: bool = True
    restrictions: dict[str, list[str]] = {}

    @classmethod
    def from_message(cls, message: ItemMessage) -> Item:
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
        )


class ItemUpdate(msgspec.Struct):
    """A partial record, which changes only the fields that it has."""

    item_id: str
    fields: dict[str, Any]  # with the names and values of `Item`

    def to_message(self) -> dict[str, Any]:
        return {"item_id": self.item_id, **self.fields, "partial": True}


ItemRecord = Item | ItemUpdate


def parse_item(fields: dict[str, Any]) -> ItemRecord:
    message = convert(fields, ItemMessage)
    item = Item.from_message(message)
    if not message.partial:
        return item
    # Avro, Parquet and data frames write null for a field that a record does not have.
    names = [name for name in Item.__struct_fields__ if getattr(message, name) is not None]
    names.remove("item_id")
    return ItemUpdate(item.item_id, {name: getattr(item, name) for name in names})


def merge_items(records: Iterable[ItemRecord]) -> list[Item]:
    """Returns each item as it stands after all of its records."""
    merged: dict[str, Item] = {}
    for record in records:
        if isinstance(record, ItemUpdate):
            earlier = merged.get(record.item_id) or Item(record.item_id)
            merged[record.item_id] = msgspec.structs.replace(earlier, **record.fields)
        else:
            merged[record.item_id] = record
    return list(merged.values())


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
