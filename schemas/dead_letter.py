import msgspec

from schemas.limits import DEAD_LETTER_PAYLOAD_BYTES


class DeadLetter(msgspec.Struct):
    """An invalid record: where it is, why it was refused, and how it begins."""

    topic: str
    partition: int
    offset: int
    cause: str
    payload: str
    truncated: bool

    @classmethod
    def of(
        cls, topic: str, partition: int, offset: int, value: bytes | None, cause: Exception
    ) -> "DeadLetter":
        value = value or b""
        payload = value[:DEAD_LETTER_PAYLOAD_BYTES].decode(errors="backslashreplace")
        return cls(
            topic, partition, offset, str(cause), payload, len(value) > DEAD_LETTER_PAYLOAD_BYTES
        )
