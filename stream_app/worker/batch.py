"""The blocking part of a batch. One thread runs all of it, and swaps models in between."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from aiokafka import ConsumerRecord

from engine.serving.cache import EncodingCache
from schemas.dead_letter import DeadLetter
from schemas.errors import InvalidRecordError
from schemas.event import Event, EventType, decode_event
from schemas.fields import wall_clock_ms
from stream_app.kafka.publisher import Record, dead_letter_record, list_record
from stream_app.worker import metrics
from stream_app.worker.context import WorkerContext
from stream_app.worker.histories import HistoryCache


@dataclass(frozen=True)
class Lists:
    records: list[Record]
    revisions: dict[str, int]  # of the histories that they reflect
    strategies: Counter[str]
    cache_hits: int
    cache_misses: int


class BatchProcessor:
    def __init__(self, context: WorkerContext) -> None:
        self._store, self._histories = context.stores.events, context.histories
        self._recommender, self._quality = context.recommender, context.quality
        self._list_size = context.settings.list_size

    def process(
        self, records: Iterable[ConsumerRecord], overdue: Iterable[str]
    ) -> tuple[Lists, list[Record]]:
        """Stores the events. Returns the lists, with those of `overdue` users, and dead letters."""
        events, dead_letters = _decode(records)
        storable = [event for event in events if event.type is not EventType.REFRESH]
        stored, revisions = self._store.append(storable)
        # A repeat publishes too, which completes a batch that is replayed after a crash.
        publishing = (event.user_id for event in events if event.type is not EventType.IMPRESSION)
        user_ids = list(dict.fromkeys([*overdue, *publishing]))
        revisions |= self._store.revisions([each for each in user_ids if each not in revisions])
        self._histories.follow(stored, revisions)
        self._quality.judge(stored, self._histories.peek)
        lists = self._lists(user_ids)

        metrics.REPEATS.inc(len(storable) - len(stored))
        for kind, count in Counter(event.type for event in stored).items():
            metrics.EVENTS.labels(kind.label).inc(count)
        return lists, dead_letters

    def outdated(self, published: Mapping[str, int]) -> list[str]:
        """The users whom another writer changed while their lists were on their way."""
        current = self._store.revisions(published)
        return [user_id for user_id, revision in published.items() if current[user_id] != revision]

    def _lists(self, user_ids: Sequence[str]) -> Lists:
        histories = self._histories.get(user_ids)
        lists = self._recommender.recommend(histories, self._list_size)
        _count_lookups("history", self._histories)
        self._quality.note(histories, lists)
        lookups = [_count_lookups("encoding", model.cache) for model in self._recommender.models]
        return Lists(
            list(map(list_record, lists)),
            {history.user_id: history.revision for history in histories},
            Counter(each.strategy for each in lists),
            sum(hits for hits, _ in lookups),
            sum(misses for _, misses in lookups),
        )


def _decode(records: Iterable[ConsumerRecord]) -> tuple[list[Event], list[Record]]:
    events, dead_letters, now_ms = [], [], wall_clock_ms()
    for record in records:
        try:
            events.append(decode_event(record.value, record.timestamp, now_ms))
        except InvalidRecordError as cause:
            letter = DeadLetter.of(
                record.topic, record.partition, record.offset, record.value, cause
            )
            dead_letters.append(dead_letter_record(letter))
    return events, dead_letters


def _count_lookups(name: str, cache: HistoryCache | EncodingCache) -> tuple[int, int]:
    hits, misses, cache.hits, cache.misses = cache.hits, cache.misses, 0, 0
    metrics.LOOKUPS.labels(name, "hit").inc(hits)
    metrics.LOOKUPS.labels(name, "miss").inc(misses)
    return hits, misses
