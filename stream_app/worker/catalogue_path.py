"""The steps of a batch of item and user records."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from aiokafka import ConsumerRecord

from schemas.errors import InvalidRecordError
from schemas.fields import wall_clock_ms
from schemas.mapping import SkippedError
from stream_app.kafka.dead_letters import first_place
from stream_app.kafka.decoding import Decoder, Outcomes
from stream_app.kafka.metadata import Topic
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.records import Record, dead_letter_record, shorten_dead_letter
from stream_app.kafka.topics import Topics
from stream_app.live import metrics
from stream_app.live.context import Context
from stream_app.store.positions import Position, Positioned


class CataloguePath:
    """A tombstone makes an item unavailable, and clears a user's attributes."""

    def __init__(
        self, context: Context, decoder: Decoder, publisher: Publisher, inputs: Mapping[str, Topic]
    ) -> None:
        self._store, self._decoder, self._publisher = context.stores.catalogue, decoder, publisher
        self._skipped, self._ignored = context.stores.skipped, context.stores.ignored
        self._topics, self._inputs = Topics.of(context.settings), inputs

    async def begin(self, records: list[ConsumerRecord]) -> None:
        letters = await asyncio.to_thread(self._apply, records)
        await self._publisher.publish(self._topics.dead_letters, letters, shorten_dead_letter)
        metrics.DEAD_LETTERS.inc(len(letters))

    async def finish(self) -> None:
        """Each batch is complete when `begin` returns."""

    def abandon(self) -> None:
        """Nothing goes on in the background."""

    def observe(self, partitions: int, lag: int) -> None:
        metrics.CATALOGUE_LAG.set(lag)

    def _apply(self, records: Sequence[ConsumerRecord]) -> list[Record]:
        """Stores the valid records, and returns dead letters for the others."""
        topics, decoder, skipped = self._topics, self._decoder, Counter[str]()
        items, bad_items = self._decode(records, topics.items, decoder.items, skipped)
        users, bad_users = self._decode(records, topics.users, decoder.users, skipped)
        if items:
            self._store.apply_item_records(items)
            metrics.CATALOGUE.labels("items").inc(len(items))
        if users:
            self._store.apply_user_records(users)
            metrics.CATALOGUE.labels("users").inc(len(users))
        if skipped:
            self._skipped.add(skipped)
        if ignored := decoder.take_ignored_in_catalogue():
            self._ignored.add(ignored)
        return bad_items + bad_users

    def _decode[Entity](
        self,
        records: Sequence[ConsumerRecord],
        topic: str,
        decode: Callable[[bytes | None, bytes | None], Outcomes[Entity]],
        skipped: Counter[str],
    ) -> tuple[list[Positioned[Entity]], list[Record]]:
        valid, dead_letters, now_ms = [], [], wall_clock_ms()
        for record in records:
            if record.topic != topic:
                continue
            # A time that is ahead would keep other partitions' records out until it has come.
            timestamp = record.timestamp if 0 < record.timestamp < now_ms else now_ms
            position = Position(topic, self._inputs[topic].id, *first_place(record), timestamp)
            for outcome in decode(record.key, record.value):
                if isinstance(outcome, InvalidRecordError):
                    dead_letters.append(dead_letter_record(record, outcome))
                elif isinstance(outcome, SkippedError):
                    skipped[f"{outcome} in {topic}"] += 1
                else:
                    valid.append(Positioned(outcome, position))
        return valid, dead_letters
