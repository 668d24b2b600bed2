"""How large a batch of records a topic takes."""

import time
from typing import NamedTuple

from aiokafka import AIOKafkaClient, codec

from stream_app.kafka.clients import MAX_REQUEST_BYTES
from stream_app.kafka.metadata import topic_config
from stream_app.kafka.records import Record, Shorten

RECORD_OVERHEAD = 24  # bytes beside a record's key and value, at most
_BATCH_OVERHEAD = 128  # its header, and the framing of its compression
_WORST_COMPRESSION = 1.01  # of random bytes
_CONFIG_SECONDS, _GUESS_SECONDS = 60, 600

# For topics whose config the broker will not tell: a size that may fit, and until when it is used.
_guesses: dict[str, tuple[int, float]] = {}


class SizeLimit(NamedTuple):
    batch_bytes: int
    compression: str  # with which the broker will measure a batch
    is_guess: bool
    valid_until: float

    @property
    def room(self) -> int:
        """The bytes of records that fit a batch however badly they compress."""
        return int(self.batch_bytes / _WORST_COMPRESSION) - _BATCH_OVERHEAD

    def fitted(self, record: Record, shorten: Shorten) -> Record:
        """Returns as much of a record as fits a batch of its own, or else the least there is."""
        key, value = record
        while value and (size := self.size_alone(key, value)) > self.batch_bytes:
            shorter = shorten(value, 0.97 * self.batch_bytes / size)
            if len(shorter) >= len(value):
                break
            value = shorter
        return key, value

    def size_alone(self, key: bytes, value: bytes) -> int:
        content = key + value
        if self.compression != "none":
            content = getattr(codec, f"{self.compression}_encode")(content)
        return int(len(content) * _WORST_COMPRESSION) + RECORD_OVERHEAD + _BATCH_OVERHEAD


async def size_limit(client: AIOKafkaClient, topic: str, compression: str) -> SizeLimit:
    config = await topic_config(client, topic, "max.message.bytes", "compression.type") or {}
    now = time.monotonic()
    if "max.message.bytes" not in config:
        guess, until = _guesses.get(topic, (0, 0))
        size = guess if now < until else MAX_REQUEST_BYTES
        return SizeLimit(size, "none", True, now + _CONFIG_SECONDS)
    size = min(int(config["max.message.bytes"]), MAX_REQUEST_BYTES)
    keeps_ours = config.get("compression.type", "producer") in ("producer", compression)
    return SizeLimit(size, compression if keeps_ours else "none", False, now + _CONFIG_SECONDS)


def note_refusal(topic: str, refused_bytes: int) -> None:
    """Halves the guess, so that a few attempts find a size that fits."""
    _guesses[topic] = (refused_bytes // 2, time.monotonic() + _GUESS_SECONDS)
