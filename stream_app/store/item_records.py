"""Merges an item's records from Kafka, so that their order of arrival makes no difference."""

from dataclasses import dataclass, field

from schemas.catalogue import Item, ItemRecord, ItemUpdate
from stream_app.store.positions import Position


@dataclass
class StoredItem:
    """Each field has its value from the newest record that set it."""

    item: Item
    position: Position | None = None  # of the newest whole record
    updates: dict[str, Position] = field(default_factory=dict)  # of the fields changed since then

    def apply(self, record: ItemRecord, position: Position) -> bool:
        """Returns whether the record was new enough to count."""
        if not position.is_after(self.position):
            return False
        newer = {name: own for name, own in self.updates.items() if not position.is_after(own)}
        if isinstance(record, ItemUpdate):
            changes = {name: value for name, value in record.fields.items() if name not in newer}
            self.item = self.item.updated(changes)
            self.updates |= dict.fromkeys(changes, position)
            return bool(changes)
        self.item = record.updated({name: self.item.field(name) for name in newer})
        self.position, self.updates = position, newer
        return True
