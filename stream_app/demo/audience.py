"""Plays the users: sends their events, reads their lists, and checks what they take next."""

import time
from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice

import msgspec
from aiokafka import AIOKafkaConsumer

from engine.rules.catalogue import LiveCatalogue
from engine.rules.policy import Ask
from engine.search.trending import Trending
from engine.search.trending_sample import trending_sample
from engine.serving.fallback import permitted
from schemas.errors import StreamrecError
from schemas.event import Event
from schemas.event_types import EventType
from schemas.recommendation import Recommendation
from stream_app.demo.script import Move
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.records import record
from stream_app.store.stores import Stores

TOP = 10
_PATIENCE_SECONDS = 90
_DECODER = msgspec.json.Decoder(Recommendation)


@dataclass
class Results:
    events: int = 0
    lists: Counter[str | None] = field(default_factory=Counter)  # by model version
    busy_seconds: float = 0.0
    latencies: list[float] = field(default_factory=list)
    judged: int = 0
    hits: int = 0
    trending_hits: int = 0
    # Of the moves back to the user's own items, and of those to items that training never saw.
    moves: Counter[str] = field(default_factory=Counter)
    moves_found: Counter[str] = field(default_factory=Counter)


class Audience:
    def __init__(
        self,
        stores: Stores,
        publisher: Publisher,
        topic: str,
        consumer: AIOKafkaConsumer,
        check_worker: Callable[[], None],
        trained_items: Set[str],
    ) -> None:
        self._stores, self._publisher, self._topic = stores, publisher, topic
        self._consumer, self._check_worker = consumer, check_worker
        self._trained_items = trained_items
        self.lists: dict[str, Recommendation] = {}
        self.results = Results()

    async def play(self, wave: Sequence[Move], exclude_seen: bool) -> None:
        user_ids = [move[0].user_id for move in wave]
        if arriving := [user_id for user_id in user_ids if user_id not in self.lists]:
            refreshes = [Event(user_id, "", EventType.REFRESH, 0) for user_id in arriving]
            await self._exchange(refreshes, dict.fromkeys(arriving, 0))
        self._judge(wave, exclude_seen)

        events = [event for move in wave for event in move]
        wanted = {
            move[0].user_id: self.lists[move[0].user_id].sequence + len(move) for move in wave
        }
        latencies = await self._exchange(events, wanted)
        self.results.events += len(events)
        self.results.busy_seconds += max(latencies)
        self.results.latencies += latencies
        self.results.lists.update(self.lists[user_id].model_version for user_id in user_ids)

    def _judge(self, wave: Sequence[Move], exclude_seen: bool) -> None:
        """Against the list published before the move, and against trending at the same moment."""
        trending = Trending(*trending_sample(self._stores.events.latest_interactions))
        histories = self._stores.events.histories([move[0].user_id for move in wave])
        for move, history in zip(wave, histories, strict=True):
            taken = next(event for event in move if event.type is not EventType.IMPRESSION)
            if taken.type is EventType.DISLIKE:
                continue
            ours = self.lists[history.user_id].items[:TOP]
            popular = islice(
                permitted(trending, history, LiveCatalogue(), exclude_seen, Ask(TOP)), TOP
            )
            self.results.judged += 1
            self.results.hits += (is_hit := any(item.item_id == taken.item_id for item in ours))
            for kind, applies in {
                "repeats": taken.item_id in history.seen_items(),
                "new items": taken.item_id not in self._trained_items,
            }.items():
                self.results.moves[kind] += applies
                self.results.moves_found[kind] += applies and is_hit
            self.results.trending_hits += any(item.item_id == taken.item_id for item in popular)

    async def _exchange(self, events: Sequence[Event], wanted: dict[str, int]) -> list[float]:
        """The seconds until each user had a list of the wanted sequence."""
        records = [record(event.user_id, event.to_message()) for event in events]
        latencies, started = [], time.perf_counter()
        await self._publisher.publish(self._topic, records)
        while wanted:
            self._check_worker()
            if time.perf_counter() - started > _PATIENCE_SECONDS:
                raise StreamrecError(f"the demo's worker sent no list for {_PATIENCE_SECONDS} s")
            batches = await self._consumer.getmany(timeout_ms=200)
            arrived = time.perf_counter()
            for message in (message for batch in batches.values() for message in batch):
                received = _DECODER.decode(message.value)
                self.lists[received.user_id] = received
                if received.sequence >= wanted.get(received.user_id, received.sequence + 1):
                    del wanted[received.user_id]
                    latencies.append(arrived - started)
        return latencies
