from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from schemas.catalogue import Item, User
from schemas.event import Event, EventType

EVENT_COLUMNS = pl.Schema(
    {
        "user_id": pl.String,
        "item_id": pl.String,
        "type": pl.Int8,
        "timestamp": pl.Int64,
        "watch_ms": pl.Int64,
        "duration_ms": pl.Int64,
    }
)


@dataclass(frozen=True)
class Log:
    """Events in their order of arrival, with `EVENT_COLUMNS`, and the catalogue."""

    events: pl.DataFrame
    items: list[Item] = field(default_factory=list)
    users: list[User] = field(default_factory=list)

    def iter_events(self) -> Iterator[Event]:
        for user_id, item_id, kind, timestamp, watch_ms, duration_ms in self.events.iter_rows():
            yield Event(user_id, item_id, EventType(kind), timestamp, None, watch_ms, duration_ms)
