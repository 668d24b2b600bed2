"""Publishes lists so that each user's last record, which compaction keeps, is their newest.

1. Before a list is sent, its user is noted in the database as unchecked.
2. After Kafka has acknowledged it, the user's revision is read again.
3. If that has moved, a newer list may have landed first, so the user is published again.

A worker finishes the job of a process that is killed between these steps.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

import structlog
from aiokafka.errors import BrokerResponseError, ProducerFenced

from schemas.recommendation import DEFAULT_SURFACE, Recommendation
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.records import Record, list_record, shorten_list, tombstone
from stream_app.kafka.topics import Topics
from stream_app.live import metrics
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from stream_app.store.unchecked import NO_PRODUCER, Sender
from stream_app.store.writer import JOINED

log = structlog.get_logger(__name__)

LAST_CHECK_ROUNDS = 20  # a worker takes over a user who is busier than this
_NOT_PUBLISHED = -1  # as a revision, which the next check finds to have moved
_LAST_EPOCH = 2**15 - 1
_WARNING_SECONDS = 60


@dataclass
class Lists:
    """Records for some users, each of which reflects at least that user's revision."""

    revisions: dict[str, int]
    by_surface: defaultdict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))
    tombstones: list[Record] = field(default_factory=list)  # for every surface
    strategies: Counter[str] = field(default_factory=Counter)

    @property
    def records(self) -> list[Record]:
        return [*chain.from_iterable(self.by_surface.values()), *self.tombstones]

    def add(self, recommendations: Collection[Recommendation]) -> None:
        """Leaves out the list of any other user, whom one of these ids has just joined."""
        own = [each for each in recommendations if each.user_id in self.revisions]
        for each in own:
            self.by_surface[each.surface or DEFAULT_SURFACE].append(list_record(each))
        self.strategies.update(each.strategy for each in own)

    def withdraw(self, user_ids: Iterable[str]) -> None:
        self.tombstones += map(tombstone, user_ids)

    def postpone(self, user_ids: Iterable[str]) -> None:
        """Leaves these users without a record, and to a later check."""
        self.revisions |= dict.fromkeys(user_ids, _NOT_PUBLISHED)


MakeLists = Callable[[Mapping[str, int]], Awaitable[Lists]]
"""Takes the users with their revisions."""


class ListPublisher:
    def __init__(
        self, settings: Settings, stores: Stores, owner: str, publisher: Publisher, make: MakeLists
    ) -> None:
        self._settings, self._stores, self._publisher = settings, stores, publisher
        self._make, self._topics = make, Topics.of(settings)
        # A user's lists for all surfaces go together, so one note in the database covers them.
        self.sender = Sender(owner, self._topics.recommendations, *publisher.identity)
        self._unchecked: dict[str, int] = {}  # the revision that each user's last record reflects
        self._next_warning = 0.0

    async def publish(self, lists: Lists, through: Publisher | None = None) -> None:
        """Publishes lists whose users the database already has as unchecked."""
        for surface, topic in zip(self._topics.surfaces, self._topics.lists, strict=True):
            records = lists.by_surface[surface] + lists.tombstones
            if shortened := await (through or self._publisher).publish(
                topic, records, shorten_list
            ):
                self._report_shortened(topic, shortened)
        self._unchecked |= lists.revisions
        for strategy, count in lists.strategies.items():
            metrics.LISTS.labels(strategy).inc(count)

    def _report_shortened(self, topic: str, count: int) -> None:
        metrics.SHORTENED.inc(count)
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARNING_SECONDS
            log.warning("shortened lists to fit max.message.bytes", topic=topic, lists=count)

    async def note_and_publish(self, lists: Lists) -> None:
        await asyncio.to_thread(self._stores.unchecked.note, self.sender, list(lists.revisions))
        await self.publish(lists)

    async def publish_again(self, user_ids: Collection[str]) -> None:
        """Publishes and checks these users' current lists."""
        revisions = await asyncio.to_thread(self._stores.events.revisions, user_ids)
        await self.note_and_publish(await self._current(revisions))
        await self.check(LAST_CHECK_ROUNDS)

    async def check(self, rounds: int) -> None:
        """Publishes again for users who have moved. One who keeps moving stays unchecked."""
        for _ in range(rounds):
            if not self._unchecked:
                return
            moved = await asyncio.to_thread(self._keep_moved)
            self._unchecked = {}
            lists = await self._current(moved)
            await self.publish(lists)
            if not lists.records:
                return

    async def adopt_abandoned(self) -> None:
        """Takes over the unchecked users of each producer that is gone, or only seems to be."""
        unchecked, own = self._stores.unchecked, self.sender
        while adopted := await asyncio.to_thread(unchecked.adopt, own, self._topics.lists):
            successor, user_ids = adopted
            await asyncio.to_thread(unchecked.note, own, user_ids)
            revisions = await asyncio.to_thread(self._stores.events.revisions, user_ids)
            await self._publish_as(successor, await self._current(revisions))
            await asyncio.to_thread(unchecked.replace, successor, [])
            metrics.ADOPTED.inc(len(user_ids))

    async def _publish_as(self, successor: Sender, lists: Lists) -> None:
        """Under its next epoch, a paused producer's lists are either overwritten or refused."""
        if successor.producer_id != NO_PRODUCER and successor.epoch <= _LAST_EPOCH:
            identity = (successor.producer_id, successor.epoch)
            try:
                async with Publisher.open(self._settings, identity) as publisher:
                    return await self.publish(lists, publisher)
            except (BrokerResponseError, ProducerFenced) as refusal:
                log.warning("cannot shut out a former producer", cause=str(refusal))
        await self.publish(lists)

    def _keep_moved(self) -> dict[str, int]:
        current = self._stores.events.revisions(self._unchecked)
        moved = dict(current.items() - self._unchecked.items())
        self._stores.unchecked.replace(self.sender, moved)
        return moved

    async def _current(self, revisions: Mapping[str, int]) -> Lists:
        """Returns a tombstone for each forgotten or joined id, and a list for each other."""
        if not revisions:
            return Lists({})
        unknown = [user_id for user_id, revision in revisions.items() if not revision]
        erased = await asyncio.to_thread(self._stores.erasures.of, unknown) if unknown else {}
        gone = {e: own for e, own in revisions.items() if e in erased or own == JOINED}
        lists = await self._make({e: revisions[e] for e in revisions if e not in gone})
        lists.withdraw(gone)
        lists.revisions |= gone
        return lists
