"""The blocking part of a batch. One thread runs all of it, and swaps models in between."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from aiokafka import ConsumerRecord

from schemas import limits
from schemas.errors import InvalidRecordError
from schemas.event import Event, EventType
from schemas.fields import wall_clock_ms
from schemas.mapping import SkippedError
from stream_app.kafka.decoding import Decoder
from stream_app.kafka.publisher import Record, dead_letter_record, list_record, tombstone
from stream_app.live import metrics
from stream_app.live.context import Context
from stream_app.serving import usual_ask

_USERS_AT_ONCE = 512  # bounds the histories that are in memory beyond the budget


@dataclass
class Output:
    lists: list[Record] = field(default_factory=list)  # and tombstones
    dead_letters: list[Record] = field(default_factory=list)
    strategies: Counter[str] = field(default_factory=Counter)
    lookups: tuple[int, int] = (0, 0)


class BatchProcessor:
    def __init__(self, context: Context, decoder: Decoder) -> None:
        self._context, self._decoder, self._ask = context, decoder, usual_ask(context.settings)
        self._store, self._histories = context.stores.events, context.histories
        self.unchecked: dict[str, int] = {}  # the revision that each user's last record reflects
        self.deferred: set[str] = set()  # users whose lists cost too much to make for every batch

    def process(self, records: Iterable[ConsumerRecord]) -> Output:
        output = Output()
        events = self._decode(records, output)
        storable = [event for event in events if event.type is not EventType.REFRESH]
        stored, revisions, forgotten_ms = self._store.append(storable)
        # A repeat publishes too, which completes a batch that is replayed after a crash.
        newest = {e.user_id: e.timestamp for e in events if e.type is not EventType.IMPRESSION}
        if refreshing := [user_id for user_id in newest if user_id not in revisions]:
            revisions |= self._store.revisions(refreshing)
            forgotten_ms |= self._forgotten_among(revisions, refreshing)
        self._histories.follow(stored, revisions)
        self._context.quality.judge(stored, self._histories.peek)
        erased = {
            user_id
            for user_id, until_ms in forgotten_ms.items()
            if not revisions[user_id] and newest.get(user_id, 0) <= until_ms
        }
        self._erase([user_id for user_id in newest if user_id in erased], output)
        self._histories.drop(erased)
        self._score([user_id for user_id in newest if user_id not in erased], revisions, output)
        self._histories.trim()

        metrics.REPEATS.inc(len(storable) - len(stored))
        for kind, count in Counter(event.type for event in stored).items():
            metrics.EVENTS.labels(kind.label).inc(count)
        return output

    def corrections(self) -> Output:
        """For the users whom anyone changed while their lists were on their way."""
        output, published = Output(), self.unchecked
        current = self._store.revisions(published)
        moved = {each: current[each] for each in published if current[each] != published[each]}
        self.unchecked = {each: published[each] for each in moved}
        self._histories.follow([], moved)
        erased = self._forgotten_among(moved, list(moved))
        self._erase(list(erased), output)
        self._lists([user_id for user_id in moved if user_id not in erased], output)
        return output

    def deferred_lists(self) -> Output:
        output, user_ids = Output(), sorted(self.deferred)
        revisions = self._store.revisions(user_ids)
        self._histories.follow([], revisions)
        for user_id in filter(revisions.get, user_ids):  # not one who was forgotten meanwhile
            self._lists([user_id], output)
        self.deferred.clear()
        return output

    def _decode(self, records: Iterable[ConsumerRecord], output: Output) -> list[Event]:
        events, decode, now_ms = [], self._decoder.event, wall_clock_ms()
        for record in records:
            try:
                events.append(decode(record.topic, record.value, record.timestamp, now_ms))
            except InvalidRecordError as cause:
                output.dead_letters.append(dead_letter_record(record, cause))
            except SkippedError:
                metrics.SKIPPED.inc()
        return events

    def _forgotten_among(self, revisions: Mapping[str, int], user_ids: list[str]) -> dict[str, int]:
        markers = self._context.stores.erasures.of(
            [each for each in user_ids if not revisions[each]]
        )
        return {user_id: marker.until_ms for user_id, marker in markers.items()}

    def _erase(self, user_ids: Sequence[str], output: Output) -> None:
        """Also in a replay, since the attempt before it may have published a list."""
        output.lists += map(tombstone, user_ids)
        self.unchecked |= dict.fromkeys(user_ids, 0)
        self._histories.drop(user_ids)

    def _score(self, user_ids: list[str], revisions: Mapping[str, int], output: Output) -> None:
        if heavy := {each for each in user_ids if revisions[each] > limits.MAX_HISTORY_EVENTS}:
            self.deferred |= heavy
            user_ids = [user_id for user_id in user_ids if user_id not in heavy]
        self._lists(user_ids, output)

    def _lists(self, user_ids: Sequence[str], output: Output) -> None:
        for start in range(0, len(user_ids), _USERS_AT_ONCE):
            histories = self._histories.get(user_ids[start : start + _USERS_AT_ONCE])
            lists = self._context.recommender.recommend(histories, self._ask)
            self._context.quality.note(histories, lists)
            output.lists += map(list_record, lists)
            output.strategies.update(each.strategy for each in lists)
            self.unchecked |= {history.user_id: history.revision for history in histories}
        output.lookups = self._context.take_lookups()
