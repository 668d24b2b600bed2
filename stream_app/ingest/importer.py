from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched

from schemas.event import Event
from schemas.fields import wall_clock_ms
from stream_app.ingest.columns import Kind
from stream_app.ingest.records import FileReader
from stream_app.store.events import EventStore
from stream_app.store.links import REFUSALS, Outcome
from stream_app.store.packing import pack_after_import
from stream_app.store.stores import Stores

_ROWS_PER_TRANSACTION = 20_000


def store_events(
    store: EventStore, events: Iterable[Event], refused: Counter[str] | None = None
) -> Counter[str]:
    """How many of each type were new. The database writes one chunk while the next is read.

    `refused` counts the identify events that the store turned down, by their cause.
    """
    stored: Counter[str] = Counter()

    def write(chunk: Sequence[Event]) -> None:
        # Those that are dated ahead will all count as now, so their order must be that of arrival.
        now_ms = wall_clock_ms()
        in_order = sorted(chunk, key=lambda event: max(event.timestamp, now_ms))
        appended = store.append(in_order)
        stored.update(event.label for event in appended.stored)
        for event, outcome in appended.identified:
            if outcome in (Outcome.JOINED, Outcome.SHARED):
                stored[event.label] += 1
            elif outcome in REFUSALS and refused is not None:
                refused[f"{event.label} ({REFUSALS[outcome]})"] += 1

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
        refused = Counter[str]()
        stored = store_events(stores.events, reader.events(refreshes=False), refused)
        reader.tally.valid -= refused.total()
        reader.tally.skipped += refused
        pack_after_import(stores, stored.total())
        return stored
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
