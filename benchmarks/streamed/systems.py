"""Our lists for each round of events, at default settings."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec

from benchmarks.speed.rig import Rig, register, write_parquet
from benchmarks.speed.scoring import recommender_for
from benchmarks.speed.traffic import list_reader, new_producer, produce
from engine.history.history import History
from engine.history.interactions import Interactions
from engine.log import Log
from engine.rules.catalogue import Change
from engine.runtime.bundle import Bundle
from engine.search.live_counts import WARM_UP_EVENTS
from schemas.catalogue import Item
from schemas.event import Event
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from tests.support.models import histories_of
from tests.support.servers import wait_until


class InProcess:
    """Does what a worker does with a batch, without Kafka and SQL."""

    def __init__(self, past: Log, folder: Path) -> None:
        self.recommender, events = recommender_for(Bundle.load(folder)), list(past.iter_events())
        self.recommender.update_catalogue(Change(item.item_id, item) for item in past.items)
        self.recommender.count(Interactions.among(events[-WARM_UP_EVENTS:]))
        self._histories = histories_of(events)

    def add(self, records: Sequence[Item], events: Sequence[Event]) -> list[History]:
        self.recommender.update_catalogue(Change(item.item_id, item) for item in records)
        histories = [self._histories.setdefault(e.user_id, History(e.user_id)) for e in events]
        for history, event in zip(histories, events, strict=True):
            history.add(event)
        self.recommender.count(Interactions.among(events))
        return histories

    def lists(self, records: Sequence[Item], events: Sequence[Event]) -> list[list[str]]:
        served = self.recommender.recommend(self.add(records, events), Settings().list_size)
        return [[item.item_id for item in each.items] for each in served]


class ThroughKafka:
    def __init__(self, site, producer, consumer) -> None:
        self._site, self._producer, self._consumer = site, producer, consumer

    @classmethod
    @contextmanager
    def started(cls, past: Log, folder: Path) -> Iterator[ThroughKafka]:
        with ExitStack() as stack:
            site = stack.enter_context(Rig(stack).site(partitions=6))
            site.run("import", write_parquet(past, site.folder / "past.parquet"))
            Stores(Settings(**site.settings)).catalogue.upsert_items(past.items)
            site.run("model", "promote", register(site, folder))
            worker = site.start_worker()
            wait_until(lambda: worker.metric("streamrec_partitions"), "the partitions")
            consumer, partitions = stack.enter_context(list_reader(site, wait_ms=5))
            consumer.assign(partitions)
            consumer.poll(1)
            yield cls(site, stack.enter_context(closing(new_producer(site, 0))), consumer)

    def lists(self, records: Sequence[Item], events: Sequence[Event]) -> list[list[str]]:
        for item in records:
            self._producer.produce(
                self._site.topic("items"), msgspec.json.encode(item), item.item_id
            )
        for event in events:
            produce(self._producer, self._site, event)
        self._producer.flush()
        waiting, lists = {event.user_id: event.timestamp for event in events}, {}
        while len(lists) < len(waiting):
            message = msgspec.json.decode(self._consumer.poll(60).value())
            if waiting.get(message["user_id"]) == message["event_timestamp"]:
                lists[message["user_id"]] = [item["item_id"] for item in message["items"]]
        return [lists[event.user_id] for event in events]
