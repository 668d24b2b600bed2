"""Polls a group's consumer, and fails where aiokafka would only give nothing for ever."""

import asyncio
from itertools import chain

from aiokafka import AIOKafkaConsumer, ConsumerRecord

from schemas.fields import wall_clock_ms
from stream_app.kafka.clients import ANSWER_SECONDS, rebalance_seconds
from stream_app.process.failures import KafkaOutageError
from stream_app.settings import Settings

_POLL_MS = 200
_SILENT_POLLS = 1000 * ANSWER_SECONDS // _POLL_MS
_GRACE_POLLS = 30


class Poller:
    def __init__(self, consumer: AIOKafkaConsumer, settings: Settings) -> None:
        self._consumer, self._batch_size = consumer, settings.batch_size
        self._rebalance_seconds = rebalance_seconds(settings)
        self._empty_polls = 0

    def partitions(self) -> int:
        return len(self._consumer.assignment())

    async def poll(self) -> list[ConsumerRecord]:
        try:
            async with asyncio.timeout(self._rebalance_seconds):
                batch = await self._consumer.getmany(
                    timeout_ms=_POLL_MS, max_records=self._batch_size
                )
        except TimeoutError:
            raise KafkaOutageError(
                f"the consumer group has not settled in {self._rebalance_seconds:.0f} s"
            ) from None
        self._empty_polls = 0 if batch else self._empty_polls + 1
        if self._empty_polls >= _SILENT_POLLS:
            self._require_answers()
        return list(chain.from_iterable(batch.values()))

    def _require_answers(self) -> None:
        """A broker answers a fetch even when it has no records."""
        answered = [self._consumer.last_poll_timestamp(e) for e in self._consumer.assignment()]
        latest_ms = max(filter(None, answered), default=0)
        if latest_ms > wall_clock_ms() - 1000 * ANSWER_SECONDS or not answered:
            self._empty_polls = 0
        elif self._empty_polls >= _SILENT_POLLS + _GRACE_POLLS:  # the partitions may have been new
            raise KafkaOutageError("Kafka answers no fetches")
