"""The blocking part of a batch. One thread runs all of it, and swaps models in between."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from aiokafka import ConsumerRecord

from engine.history.interactions import Interactions
from schemas import limits
from schemas.event import Event
from schemas.event_types import EventType
from schemas.fields import wall_clock_ms
from schemas.mapping import SkippedError
from stream_app.kafka.decoding import Decoder
from stream_app.kafka.records import Record, dead_letter_record
from stream_app.live import metrics
from stream_app.live.context import Context
from stream_app.live.list_publisher import Lists
from stream_app.live.recommenders import usual_ask
from stream_app.store.unchecked import Sender

_USERS_AT_ONCE = 512  # bounds the histories that are in memory beyond the budget
_HEAVY_USERS_SHARE = 0.1  # of the worker's time


class Refused(NamedTuple):
    dead_letters: list[Record]
    skipped: Counter[str]  # the names of the records that the mapping makes no event of


class Output(NamedTuple):
    lists: Lists
    refused: Refused
    ignored_fields: Counter[str]
    lookups: tuple[int, int]  # the cache's hits and misses


class BatchProcessor:
    def __init__(self, context: Context, decoder: Decoder) -> None:
        self._context, self._decoder, self._ask = context, decoder, usual_ask(context.settings)
        self._store, self._histories = context.stores.events, context.histories
        self._heavy_users_turn = 0.0

    def process(self, records: Iterable[ConsumerRecord], sender: Sender) -> Output:
        events, refused = self._decode(records)
        stored, revisions, due = self._store.append(events, sender)
        self._histories.apply(stored, revisions)
        self._context.recommender.count(Interactions.among(stored))
        self._context.quality.judge(stored, self._histories.peek)
        due += self._owed_for_impressions(events, revisions, due, sender)
        lists = self._lists({user_id: revisions[user_id] for user_id in due})
        _count(events, stored)
        return Output(lists, refused, self._decoder.take_ignored(), self._context.take_lookups())

    def current_lists(self, revisions: Mapping[str, int]) -> Lists:
        """Makes lists outside a batch. Only here do users with a huge history get theirs."""
        self._histories.apply([], revisions)
        lists, started = self._lists(revisions), time.monotonic()
        if started >= self._heavy_users_turn:
            for user_id in _heavy_users(revisions):
                self._score([user_id], lists)
                lists.revisions[user_id] = revisions[user_id]
            self._heavy_users_turn = started + (time.monotonic() - started) / _HEAVY_USERS_SHARE
        return lists

    def _decode(self, records: Iterable[ConsumerRecord]) -> tuple[list[Event], Refused]:
        events, refused = [], Refused([], Counter())
        decode, now_ms = self._decoder.events, wall_clock_ms()
        for record in records:
            for outcome in decode(record.topic, record.value, record.timestamp, now_ms):
                if isinstance(outcome, Event):
                    events.append(outcome)
                elif isinstance(outcome, SkippedError):
                    refused.skipped[str(outcome)] += 1
                else:
                    refused.dead_letters.append(dead_letter_record(record, outcome))
        return events, refused

    def _owed_for_impressions(
        self, events: Sequence[Event], revisions: Mapping[str, int], due: list[str], sender: Sender
    ) -> list[str]:
        """Returns the other users who were shown an item that now rests, noted as unchecked.

        A repeated impression counts too, which completes a batch that is replayed after a crash.
        """
        limit = self._context.settings.max_ignored
        shown: dict[str, set[str]] = defaultdict(set)
        for event in events if limit and len(due) < len(revisions) else ():
            is_impression = event.type is EventType.IMPRESSION
            if is_impression and limit <= revisions[event.user_id] <= limits.MAX_HISTORY_EVENTS:
                shown[event.user_id].add(event.item_id)
        user_ids, owed = sorted(shown.keys() - due), list[str]()
        for start in range(0, len(user_ids), _USERS_AT_ONCE):
            histories = self._histories.get(user_ids[start : start + _USERS_AT_ONCE])
            resting = self._context.recommender.resting(histories)
            owed += [each for each in resting if not shown[each].isdisjoint(resting[each])]
        if owed:
            self._context.stores.unchecked.note(sender, owed)
        return owed

    def _lists(self, revisions: Mapping[str, int]) -> Lists:
        lists, heavy = Lists(dict(revisions)), _heavy_users(revisions)
        lists.postpone(heavy)
        user_ids = [user_id for user_id in revisions if user_id not in heavy]
        for start in range(0, len(user_ids), _USERS_AT_ONCE):
            self._score(user_ids[start : start + _USERS_AT_ONCE], lists)
        self._histories.trim()
        return lists

    def _score(self, user_ids: Sequence[str], lists: Lists) -> None:
        histories = self._histories.get(user_ids)
        recommendations = self._context.recommender.recommend(histories, self._ask)
        self._context.quality.note(histories, recommendations)
        lists.add(recommendations)


def _heavy_users(revisions: Mapping[str, int]) -> set[str]:
    """Returns the users whose lists cost too much to make for every batch."""
    return {each for each, revision in revisions.items() if revision > limits.MAX_HISTORY_EVENTS}


def _count(events: Sequence[Event], stored: Sequence[Event]) -> None:
    if len(stored) < len(events):
        storable = sum(event.type is not EventType.REFRESH for event in events)
        metrics.REPEATS.inc(storable - len(stored))
    for (kind, name), count in Counter(map(attrgetter("type", "name"), stored)).items():
        metrics.EVENTS.labels(name or kind.label).inc(count)
