"""What the console shows of Kafka. `serve` needs no Kafka, so it never waits long for it."""

import asyncio
import time
from contextlib import aclosing, suppress

import msgspec
from aiokafka.errors import KafkaError

from schemas.dead_letter import DeadLetter
from schemas.errors import StreamrecError
from stream_app.kafka.lag import read_backlog
from stream_app.kafka.reading import stored_records
from stream_app.kafka.topics import Topics
from stream_app.process.failures import explain
from stream_app.settings import Settings

_FRESH_SECONDS, _ANSWER_SECONDS, _WAITING_SECONDS = 3, 8, 1
_READ_LETTERS, _SHOWN_LETTERS = 200, 10


class Letter(msgspec.Struct):
    place: str
    timestamp: int | None
    cause: str


class KafkaState(msgspec.Struct):
    lag: int | None = None
    dead_letters: int | None = None
    latest_letters: list[Letter] = []
    problem: str | None = None


class KafkaView:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._state, self._read_at = settings, KafkaState(), 0.0
        self._reading: asyncio.Task[None] | None = None

    async def state(self) -> KafkaState:
        """Returns an empty state in place of an old one."""
        is_idle = self._reading is None or self._reading.done()
        if is_idle and time.monotonic() - self._read_at > _FRESH_SECONDS:
            self._reading = asyncio.create_task(self._refresh())
            await asyncio.wait([self._reading], timeout=_WAITING_SECONDS)
        is_old = time.monotonic() - self._read_at > 2 * (_FRESH_SECONDS + _ANSWER_SECONDS)
        return KafkaState() if is_old else self._state

    async def _refresh(self) -> None:
        try:
            self._state = await asyncio.wait_for(self._read(), _ANSWER_SECONDS)
        except TimeoutError:
            self._state = KafkaState(problem=f"Kafka at {self._settings.brokers} does not answer")
        except (StreamrecError, KafkaError) as error:
            self._state = KafkaState(problem=explain(error) or "Kafka cannot be read")
        self._read_at = time.monotonic()

    async def _read(self) -> KafkaState:
        backlog, letters = await read_backlog(self._settings), self._state.latest_letters
        if backlog.dead_letters != self._state.dead_letters:
            letters = await self._latest_letters() if backlog.dead_letters else []
        lag = sum(each.lag for each in backlog.partitions) if backlog.partitions else None
        return KafkaState(lag, backlog.dead_letters, letters)

    async def _latest_letters(self) -> list[Letter]:
        topic, letters = Topics.of(self._settings).dead_letters, {}
        async with aclosing(stored_records(self._settings, topic, _READ_LETTERS)) as pages:
            async for records in pages:
                for record in records:
                    with suppress(msgspec.DecodeError, UnicodeDecodeError):  # not one of ours
                        own = msgspec.json.decode(record.value or b"", type=DeadLetter)
                        place = f"{own.topic}:{own.partition}:{own.offset}"
                        letters[place] = Letter(place, own.timestamp, own.cause)
        return sorted(letters.values(), key=lambda each: -(each.timestamp or 0))[:_SHOWN_LETTERS]
