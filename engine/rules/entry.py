"""What the rules and the models keep of an item's record."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from engine.rules.conditions import BANNED, NO_CATEGORIES, OPEN
from engine.text.item_text import NO_TEXT
from schemas.catalogue import ItemAttribute

NO_ROW = 0  # stands for every item without a record, and passes no filter
NO_ATTRIBUTES: Mapping[str, ItemAttribute] = {}


class Entry(NamedTuple):
    number: int  # of its last change
    rule: int  # offsets in the conditions
    category_set: int = NO_CATEGORIES
    row: int = NO_ROW  # in the filters' arrays; it never changes
    has_record: bool = False
    categories: tuple[str, ...] = ()
    creator: str | None = None
    duration_ms: int | None = None
    attributes: Mapping[str, ItemAttribute] = NO_ATTRIBUTES
    text_digest: int = NO_TEXT

    @property
    def is_on_offer(self) -> bool:
        return self.has_record and self.rule != BANNED

    def field(self, name: str) -> Any:
        is_standard = name in ("categories", "creator", "duration_ms")
        return getattr(self, name) if is_standard else self.attributes.get(name)


NO_ENTRY = Entry(0, OPEN)
