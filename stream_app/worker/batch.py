"""The blocking part of a batch. One thread runs all of it, and swaps models in between."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from aiokafka import ConsumerRecord

from engine.history.interactions import Interactions
from schemas.errors import InvalidRecordError
from schemas.event import Event
from schemas.event_types import WITHOUT_ITEM, EventType
from schemas.fields import wall_clock_ms
from schemas.mapping import SkippedError
from stream_app.kafka.decoding import Decoder
from stream_app.kafka.records import Record, dead_letter_record
from stream_app.live import metrics
from stream_app.live.context import Context
from stream_app.live.heavy_turns import HeavyTurns
from stream_app.live.list_publisher import Lists
from stream_app.live.quality import events_by_surface
from stream_app.store.links import REFUSALS, Outcome
from stream_app.store.stored_event import Key
from stream_app.store.surface_quality import SurfaceEvents
from stream_app.store.unchecked import Sender
from stream_app.store.writer import JOINED

_USERS_AT_ONCE = 512  # bounds the histories that are in memory beyond the budget
_Admitted = Mapping[Key, Event]
_Identified = Sequence[tuple[Event, Outcome]]
_Records = Mapping[int, ConsumerRecord]  # by the `id` of an event's object


class Refused(NamedTuple):
    dead_letters: list[Record]
    skipped: Counter[str]  # the names of the records that the mapping makes no event of


class Output(NamedTuple):
    lists: Lists
    refused: Refused
    ignored_fields: Counter[str]
    surface_events: SurfaceEvents
    lookups: tuple[int, int]  # the cache's hits and misses


class BatchProcessor:
    def __init__(self, context: Context, decoder: Decoder) -> None:
        self._context, self._decoder, self._asks = context, decoder, context.surfaces.published
        self._store, self._histories = context.stores.events, context.histories
        self._heavy_turns = HeavyTurns()

    def process(self, records: Iterable[ConsumerRecord], sender: Sender) -> Output:
        events, refused, identify_records = self._decode(records)
        stored, revisions, due, identified, admitted = self._store.append(events, sender)
        refused.dead_letters.extend(_refused_identifies(identified, identify_records))
        self._histories.apply(stored, revisions)
        self._context.recommender.count(Interactions.among(stored))
        self._context.quality.judge(stored, self._histories.peek)
        due += self._owed_for_impressions(admitted, revisions, due, sender)
        lists = self._lists({user_id: revisions[user_id] for user_id in due})
        _count(events, stored, identified)
        ignored, lookups = self._decoder.take_ignored(), self._context.take_lookups()
        by_surface = events_by_surface(stored, self._context.recommender)
        return Output(lists, refused, ignored, by_surface, lookups)

    def current_lists(self, revisions: Mapping[str, int]) -> Lists:
        """Makes lists outside a batch. Only here do users with a huge history get theirs."""
        self._histories.apply([], revisions)
        lists = self._lists(revisions)
        if not self._heavy_turns.seconds_to_wait():
            with self._heavy_turns.turn():
                for user_id in self._store.heavy_users(revisions):
                    self._score([user_id], lists)
                    lists.revisions[user_id] = revisions[user_id]
        return lists

    def _decode(self, records: Iterable[ConsumerRecord]) -> tuple[list[Event], Refused, _Records]:
        events, refused, identify_records = [], Refused([], Counter()), {}
        decode, now_ms = self._decoder.events, wall_clock_ms()
        for record in records:
            for outcome in decode(record.topic, record.value, record.timestamp, now_ms):
                if isinstance(outcome, Event):
                    events.append(outcome)
                    if outcome.previous_id:
                        identify_records[id(outcome)] = record
                elif isinstance(outcome, SkippedError):
                    refused.skipped[str(outcome)] += 1
                else:
                    refused.dead_letters.append(dead_letter_record(record, outcome))
        return events, refused, identify_records

    def _owed_for_impressions(
        self, admitted: _Admitted, revisions: Mapping[str, int], due: list[str], sender: Sender
    ) -> list[str]:
        """Returns the other users who were shown an item that now rests, noted as unchecked.

        A repeated impression counts too, which completes a batch that is replayed after a crash.
        """
        policies = [ask.policy for ask in self._asks if ask.policy and ask.policy.max_ignored]
        strictest = min(policies, key=attrgetter("max_ignored"), default=None)
        limit = strictest.max_ignored if strictest else 0
        shown: dict[str, set[str]] = defaultdict(set)
        for (user_id, _), event in admitted.items() if limit and len(due) < len(revisions) else ():
            if event.type is EventType.IMPRESSION and limit <= revisions[user_id]:
                shown[user_id].add(event.item_id)
        possible = {user_id: revisions[user_id] for user_id in shown.keys() - due}
        user_ids, owed = sorted(possible.keys() - self._store.heavy_users(possible)), list[str]()
        for start in range(0, len(user_ids), _USERS_AT_ONCE):
            histories = self._histories.get(user_ids[start : start + _USERS_AT_ONCE])
            resting = self._context.recommender.resting(histories, strictest)
            owed += [each for each in resting if not shown[each].isdisjoint(resting[each])]
        if owed:
            self._context.stores.unchecked.note(sender, owed)
        return owed

    def _lists(self, revisions: Mapping[str, int]) -> Lists:
        lists, heavy = Lists(dict(revisions)), self._store.heavy_users(revisions)
        lists.postpone(heavy)
        lists.withdraw(user_id for user_id, revision in revisions.items() if revision == JOINED)
        user_ids = [e for e, revision in revisions.items() if e not in heavy and revision != JOINED]
        for start in range(0, len(user_ids), _USERS_AT_ONCE):
            self._score(user_ids[start : start + _USERS_AT_ONCE], lists)
        self._histories.trim()
        return lists

    def _score(self, user_ids: Sequence[str], lists: Lists) -> None:
        # An id that has joined a user since its revision was read is left to the next check.
        loaded = zip(user_ids, self._histories.get(user_ids), strict=True)
        histories = [history for user_id, history in loaded if history.user_id == user_id]
        by_surface = self._context.recommender.recommend_each(histories, self._asks)
        self._context.quality.note(histories, by_surface[0])
        for recommendations in by_surface:
            lists.add(recommendations)


def _refused_identifies(identified: _Identified, records: _Records) -> list[Record]:
    return [
        dead_letter_record(records[id(event)], InvalidRecordError(REFUSALS[outcome]))
        for event, outcome in identified
        if outcome in REFUSALS
    ]


def _count(events: Sequence[Event], stored: Sequence[Event], identified: _Identified) -> None:
    if len(stored) < len(events):
        storable = sum(event.type not in WITHOUT_ITEM for event in events)
        metrics.REPEATS.inc(storable - len(stored))
    for _, outcome in identified:
        metrics.IDENTIFIES.labels(outcome.value).inc()
    for (kind, name), count in Counter(map(attrgetter("type", "name"), stored)).items():
        metrics.EVENTS.labels(name or kind.label).inc(count)
