from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched

from schemas.event import Event
from schemas.fields import wall_clock_ms
from stream_app.ingest.columns import Kind
from stream_app.ingest.records import FileReader
from stream_app.store.events import EventStore
from stream_app.store.stores import Stores

_ROWS_PER_TRANSACTION = 20_000


def store_events(store: EventStore, events: Iterable[Event]) -> Counter[str]:
    """How many of each type were new. The database writes one chunk while the next is read."""
    stored: Counter[str] = Counter()

    def write(chunk: Sequence[Event]) -> None:
        # Those that are dated ahead will all count as now, so their order must be that of arrival.
        now_ms = wall_clock_ms()
        in_order = sorted(chunk, key=lambda event: max(event.timestamp, now_ms))
        stored.update(event.label for event in store.append(in_order).stored)

    with ThreadPoolExecutor(1) as writer:
        writing: Future[None] = writer.submit(write, [])
        for chunk in batched(events, _ROWS_PER_TRANSACTION):
            writing.result()
            writing = writer.submit(write, chunk)
        writing.result()
    return stored


def import_file(stores: Stores, reader: FileReader, kind: Kind) -> Counter[str]:
    """What was new or changed. Importing the same rows again changes nothing."""
    if kind == "events":
        return store_events(stores.events, reader.events(refreshes=False))
    if kind == "items":
        pages = batched(reader.item_records(), _ROWS_PER_TRANSACTION)
        return Counter(items=sum(map(stores.catalogue.upsert_items, pages)))
    profiles = batched(reader.users(), _ROWS_PER_TRANSACTION)
    return Counter(users=sum(map(stores.catalogue.upsert_users, profiles)))


def check_file(reader: FileReader, kind: Kind) -> Counter[str]:
    """What is valid, without a store."""
    if kind == "events":
        return Counter(event.label for event in reader.events(refreshes=False))
    records = reader.item_records() if kind == "items" else reader.users()
    return Counter({kind: sum(1 for _ in records)})
