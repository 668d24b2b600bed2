from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from schemas.event import Event, EventType
from stream_app.ingest.columns import Kind
from stream_app.ingest.records import FileReader
from stream_app.store.events import EventStore
from stream_app.store.stores import Stores

Element = TypeVar("Element")

_ROWS_PER_TRANSACTION = 20_000


def chunks(
    elements: Iterable[Element], size: int = _ROWS_PER_TRANSACTION
) -> Iterator[list[Element]]:
    remaining = iter(elements)
    while chunk := list(islice(remaining, size)):
        yield chunk


def store_events(store: EventStore, events: Iterable[Event]) -> Counter[str]:
    """How many of each type were new."""
    stored: Counter[EventType] = Counter()
    for chunk in chunks(events):
        stored.update(event.type for event in store.append(chunk).stored)
    return Counter({kind.label: count for kind, count in sorted(stored.items())})


def import_file(stores: Stores, reader: FileReader, kind: Kind) -> Counter[str]:
    """What was new or changed. Importing the same rows again changes nothing."""
    if kind == "events":
        return store_events(stores.events, reader.events(refreshes=False))
    if kind == "items":
        return Counter(items=sum(map(stores.catalogue.upsert_items, chunks(reader.items()))))
    return Counter(users=sum(map(stores.catalogue.upsert_users, chunks(reader.users()))))
