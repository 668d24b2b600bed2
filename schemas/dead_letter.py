from typing import Protocol

import msgspec

from schemas.limits import DEAD_LETTER_PAYLOAD_BYTES, MAX_ID_CHARACTERS

_CAUSE_CHARACTERS = 500


class Refused(Protocol):
    """A Kafka record."""

    topic: str
    partition: int
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None


class DeadLetter(msgspec.Struct, omit_defaults=True):
    """An invalid record: where it is, why it was refused, and how it begins."""

    topic: str
    partition: int
    offset: int
    cause: str
    payload: str
    truncated: bool
    key: str | None = None
    timestamp: int | None = None
    payload_base64: bytes | None = None  # where the payload is not UTF-8

    @classmethod
    def of(cls, record: Refused, cause: Exception) -> DeadLetter:
        start = (record.value or b"")[:DEAD_LETTER_PAYLOAD_BYTES]
        payload = start.decode(errors="backslashreplace")
        return cls(
            record.topic,
            record.partition,
            record.offset,
            str(cause)[:_CAUSE_CHARACTERS].encode(errors="backslashreplace").decode(),
            payload,
            len(start) < len(record.value or b""),
            record.key[: 4 * MAX_ID_CHARACTERS].decode(errors="replace") if record.key else None,
            record.timestamp if (record.timestamp or 0) > 0 else None,
            None if payload.encode() == start else start,
        )

    @property
    def value(self) -> bytes:
        return self.payload_base64 or self.payload.encode()
