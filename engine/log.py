from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import polars as pl

from engine.history.history import full_context
from schemas.catalogue import Item, User
from schemas.event import Event
from schemas.event_types import EventType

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
# Few logs have these. The name is of a declared type, and the context is a JSON object.
DETAIL_COLUMNS = pl.Schema({"name": pl.String, "value": pl.Float64, "context": pl.String})


@dataclass
class Log:
    """Events in their order of arrival, and the catalogue.

    The events need `EVENT_COLUMNS`. Any of `DETAIL_COLUMNS` that they lack are added as nulls.
    """

    events: pl.DataFrame
    items: list[Item] = field(default_factory=list)
    users: list[User] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.events = self.events.with_columns(
            pl.lit(None, kind).alias(name)
            for name, kind in DETAIL_COLUMNS.items()
            if name not in self.events.columns
        )

    @classmethod
    def of(
        cls, events: Iterable[Event], items: Iterable[Item] = (), users: Iterable[User] = ()
    ) -> Log:
        rows = []
        for each in events:
            context = full_context(each.context, each.surface)
            text = msgspec.json.encode(context, order="sorted").decode() if context else None
            basics = each.user_id, each.item_id, int(each.type), each.timestamp
            rows.append((*basics, each.watch_ms, each.duration_ms, each.name, each.value, text))
        schema = {**EVENT_COLUMNS, **DETAIL_COLUMNS}
        return cls(pl.DataFrame(rows, schema, orient="row"), list(items), list(users))

    def iter_events(self) -> Iterator[Event]:
        return map(event_of, self.events.select(*EVENT_COLUMNS, *DETAIL_COLUMNS).iter_rows())


def event_of(row: tuple[Any, ...]) -> Event:
    """Takes the values of `EVENT_COLUMNS` and `DETAIL_COLUMNS`."""
    user_id, item_id, kind, timestamp, watch_ms, duration_ms, name, value, text = row
    context = msgspec.json.decode(text) if text else None
    return Event(
        user_id,
        item_id,
        EventType(kind),
        timestamp,
        None,
        watch_ms,
        duration_ms,
        name,
        value,
        context,
    )
