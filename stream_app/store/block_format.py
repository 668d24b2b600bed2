"""Packs one user's events of one type into bytes. Databases hold this format, so it never changes.

A block needs no other table, so it can lie on any node and leaves nothing behind when it goes.
Its `body` has what lists and training need, and its `rest` has the other fields. Each of the two
starts with its length, so that the server can join a user's blocks into one value.
"""

import zlib
from collections.abc import Collection, Iterator, Sequence
from compression import zstd
from itertools import repeat

import msgspec
import numpy as np

from engine.arrays import Array
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.store.details import decode_details
from stream_app.store.stored_event import StoredEvent, identity_of

ABSENT = -1  # as a watch time or a duration
NUMBERS = np.dtype(
    [
        ("arrival", "<i8"),
        ("time", "<i8"),
        ("watch_ms", "<i4"),
        ("duration_ms", "<i4"),
        ("details", "<i4"),  # a place in a list of texts, of which the first is None
        ("type", "u1"),
    ]
)
_DIGEST_BYTES = _LENGTH_BYTES = 4
_SEARCHED_ONE_BY_ONE = 8


class Block(msgspec.Struct, gc=False):
    """Has the columns of the `event_blocks` table."""

    user_id: str
    number: int
    type: int
    label: str
    size: int
    first_ms: int
    last_ms: int
    dated_ms: int
    last_arrival: int
    has_ids: bool
    digests: bytes
    body: bytes
    rest: bytes


class Body(msgspec.Struct, array_like=True, gc=False):
    first_ms: int
    planes: bytes  # the first byte of each event's `NUMBERS`, then the second: that compresses well
    item_ids: list[str]
    details: list[str | None]


class _Rest(msgspec.Struct, array_like=True, gc=False):
    """A list is empty if no event has the field."""

    event_ids: list[str | None] = []
    dated_ms: list[int | None] = []
    list_ids: list[str | None] = []
    sent_as: list[str | None] = []


_BODY, _REST = msgspec.msgpack.Decoder(Body), msgspec.msgpack.Decoder(_Rest)


def identity_digest(identity: str) -> bytes:
    return zlib.crc32(identity.encode()).to_bytes(_DIGEST_BYTES, "little")


def may_hold(digests: bytes, wanted: Collection[bytes]) -> bool:
    """Returns false only if none of the wanted digests is among a block's."""
    if len(wanted) <= _SEARCHED_ONE_BY_ONE:
        return any(map(digests.__contains__, wanted))
    own, others = np.frombuffer(digests, "<u4"), np.frombuffer(b"".join(wanted), "<u4")
    return not set(others.tolist()).isdisjoint(own.tolist())


def pack(events: Sequence[StoredEvent], number: int) -> Block:
    """Takes the events by time, with ties by arrival."""
    first, details = events[0], dict[str | None, int]({None: 0})
    numbers = np.array(
        [
            (
                each.arrival,
                each.timestamp,
                ABSENT if each.watch_ms is None else each.watch_ms,
                ABSENT if each.duration_ms is None else each.duration_ms,
                details.setdefault(each.details, len(details)),
                each.type,
            )
            for each in events
        ],
        NUMBERS,
    )
    planes = numbers.view(np.uint8).reshape(len(events), -1).T.tobytes()
    rest = _Rest(
        _if_any([each.event_id for each in events]),
        _if_any([each.dated_ms for each in events]),
        _if_any([each.list_id for each in events]),
        _if_any([each.sent_as for each in events]),
    )
    return Block(
        first.user_id,
        number,
        first.type,
        first.label,
        len(events),
        first.timestamp,
        events[-1].timestamp,
        max([events[-1].timestamp, *filter(None, rest.dated_ms)]),
        int(numbers["arrival"].max()),
        bool(rest.event_ids),
        b"".join([identity_digest(each.identity) for each in events]),
        _frame(Body(first.timestamp, planes, [each.item_id for each in events], list(details))),
        bytes(_LENGTH_BYTES) if rest == _Rest() else _frame(rest),
    )


def unpack(user_id: str, bodies: bytes, rests: bytes) -> list[StoredEvent]:
    """Returns the events of some joined blocks."""
    events = []
    for body, frame in zip(read_bodies(bodies), _frames(rests), strict=True):
        rest = _REST.decode(frame) if frame else _Rest()
        names = [decode_details(text).name if text else None for text in body.details]
        numbers = numbers_of([body]).tolist()
        kind = EventType(numbers[0][-1])
        for own_numbers, item_id, event_id, dated_ms, list_id, sent_as in zip(
            numbers,
            body.item_ids,
            *(column or repeat(None) for column in msgspec.structs.astuple(rest)),
            strict=False,
        ):
            arrival, time, watch_ms, duration_ms, details, _ = own_numbers
            sent = Event(user_id, item_id, kind, dated_ms or time, event_id, name=names[details])
            events.append(
                StoredEvent(
                    user_id,
                    identity_of(sent),
                    item_id,
                    kind,
                    time,
                    arrival,
                    None if watch_ms == ABSENT else watch_ms,
                    None if duration_ms == ABSENT else duration_ms,
                    dated_ms,
                    body.details[details],
                    list_id,
                    sent_as,
                )
            )
    return events


def read_bodies(joined: bytes) -> list[Body]:
    return list(map(_BODY.decode, _frames(joined)))


def numbers_of(bodies: Sequence[Body]) -> Array:
    """Returns the `NUMBERS` of all their events."""
    width = NUMBERS.itemsize
    planes = [np.frombuffer(body.planes, np.uint8).reshape(width, -1) for body in bodies]
    joined = np.concatenate(planes, axis=1) if planes else np.empty((width, 0), np.uint8)
    return joined.T.copy().reshape(-1).view(NUMBERS)


def _if_any[Value](values: list[Value | None]) -> list[Value | None]:
    return [] if values.count(None) == len(values) else values


def _frame(value: Body | _Rest) -> bytes:
    compressed = zstd.compress(msgspec.msgpack.encode(value), level=1)
    return len(compressed).to_bytes(_LENGTH_BYTES) + compressed


def _frames(joined: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(joined):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(joined[end:start])
        yield zstd.ZstdDecompressor().decompress(joined[start:end]) if end > start else b""
