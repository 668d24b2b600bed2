"""Our messages as Kafka records, and how each is shortened if a topic cannot take it whole."""

from collections.abc import Callable

import msgspec

from schemas.catalogue import ItemRecord
from schemas.dead_letter import DeadLetter, Refused
from schemas.recommendation import Recommendation

Record = tuple[bytes, bytes | None]  # key and value; none for a tombstone
Shorten = Callable[[bytes, float], bytes]
"""Takes a value, and the share of its content to keep."""

_encode = msgspec.json.Encoder().encode


def record(key: str, message: object) -> Record:
    return key.encode(), _encode(message)


def item_record(item: ItemRecord) -> Record:
    return record(item.item_id, item.to_message())


def list_record(recommendation: Recommendation) -> Record:
    return record(recommendation.user_id, recommendation)


def tombstone(user_id: str) -> Record:
    return user_id.encode(), None


def dead_letter_record(refused: Refused, cause: Exception) -> Record:
    return record(
        f"{refused.topic}:{refused.partition}:{refused.offset}", DeadLetter.of(refused, cause)
    )


def shorten_list(value: bytes, share: float) -> bytes:
    """Drops items from the ends of the list and the queue, but never the first."""
    message = msgspec.json.decode(value)  # untyped, which keeps the declared types' scores
    for items in (message["items"], message.get("queue", [])):
        del items[max(1, int(share * len(items))) :]
    return _encode(message)


def shorten_dead_letter(value: bytes, share: float) -> bytes:
    letter = msgspec.json.decode(value, type=DeadLetter)
    letter.payload = letter.payload[: int(share * len(letter.payload))]
    letter.payload_base64, letter.truncated = None, True
    return _encode(letter)
