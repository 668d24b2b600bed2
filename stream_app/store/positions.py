"""Where in Kafka an item's or a user's record came from, so that only a newer one replaces it."""

from typing import NamedTuple

import msgspec


class Position(msgspec.Struct, array_like=True, frozen=True, gc=False):
    topic: str
    topic_id: str | None  # it changes when the topic is recreated; old brokers have none
    partition: int
    offset: int
    timestamp: int

    def is_after(self, other: Position | None) -> bool:
        """Offsets decide within a partition, and the records' times between partitions."""
        if other is None or self.topic != other.topic:
            return True
        if (self.topic_id, self.partition) != (other.topic_id, other.partition):
            return (self.timestamp, self.partition) > (other.timestamp, other.partition)
        may_be_recreated = self.topic_id is None and self.timestamp > other.timestamp
        return self.offset > other.offset or may_be_recreated


class Positioned[Entity](NamedTuple):
    record: Entity
    position: Position


_DECODER = msgspec.json.Decoder(Position)


def stored_position(text: str | None) -> Position | None:
    return _DECODER.decode(text) if text else None
