"""Turns many users' blocks and loose rows into one set of arrays, with no object for each event."""

from array import array
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from engine.arrays import Array, Ints
from stream_app.store.block_format import ABSENT, NUMBERS, Body, numbers_of, read_bodies
from stream_app.store.tables import events

_TYPE_BITS = 4
# The server's time goes with the number of columns, so the type shares one.
LOOSE_COLUMNS = (
    events.c.item_id,
    events.c.details,
    events.c.arrival,
    events.c.timestamp,
    sa.func.coalesce(sa.cast(events.c.watch_ms, sa.BigInteger), ABSENT) * 2**_TYPE_BITS
    + events.c.type,
    sa.func.coalesce(events.c.duration_ms, ABSENT),
)
_Numbers = list[int] | None
_LOOSE = msgspec.json.Decoder(
    tuple[list[str] | None, list[str | None] | None, _Numbers, _Numbers, _Numbers, _Numbers]
)


class EventColumns(NamedTuple):
    owners: Ints  # each event's place among the values that were decoded
    numbers: Array  # of `NUMBERS`
    item_ids: list[str]
    details: list[str | None]  # the texts that the numbers refer to

    def take(self, places: Ints) -> EventColumns:
        item_ids = list(map(self.item_ids.__getitem__, places.tolist()))
        return EventColumns(self.owners[places], self.numbers.take(places), item_ids, self.details)

    def in_order(self) -> EventColumns:
        """Returns the events by owner, then time, then arrival."""
        keys = self.numbers["arrival"], self.numbers["time"], self.owners
        arrivals, times, owners = map(np.diff, keys)
        falls = (owners < 0) | (owners == 0) & ((times < 0) | (times == 0) & (arrivals < 0))
        return self.take(np.lexsort(keys)) if falls.any() else self


def event_columns(bodies: Sequence[bytes | None], loose: Sequence[str | None] = ()) -> EventColumns:
    """Takes each owner's joined blocks, and their gathered `LOOSE_COLUMNS`."""
    details: dict[str | None, int] = {None: 0}
    item_ids, owners, sizes, blocks = list[str](), list[int](), list[int](), list[Body]()
    for owner, joined in enumerate(bodies):
        for body in sorted(read_bodies(joined or b""), key=attrgetter("first_ms")):
            blocks.append(body)
            item_ids += body.item_ids
            owners.append(owner)
            sizes.append(len(body.item_ids))
    numbers, start = numbers_of(blocks), 0
    for body, size in zip(blocks, sizes, strict=True):
        if len(body.details) > 1:
            places = np.array([details.setdefault(text, len(details)) for text in body.details])
            own = numbers["details"][start : start + size]
            own[:] = places[own]
        start += size

    columns = [array("q") for _ in range(5)]
    for owner, gathered in enumerate(loose):
        own_ids, texts, *own_numbers = _LOOSE.decode(gathered) if gathered else (None, None)
        if own_ids and texts:
            item_ids += own_ids
            owners.append(owner)
            sizes.append(len(own_ids))
            own_numbers.append([details.setdefault(text, len(details)) for text in texts])
            for column, values in zip(columns, own_numbers, strict=True):
                column.fromlist(values or [])
    if columns[0]:
        numbers = _followed_by_loose(numbers, *map(np.asarray, columns))
    return EventColumns(np.repeat(np.array(owners, int), sizes), numbers, item_ids, list(details))


def _followed_by_loose(
    packed: Array, arrivals: Ints, times: Ints, watch_and_type: Ints, durations: Ints, details: Ints
) -> Array:
    loose = np.empty(len(arrivals), NUMBERS)
    loose["arrival"], loose["time"], loose["details"] = arrivals, times, details
    loose["watch_ms"], loose["type"] = np.divmod(watch_and_type, 2**_TYPE_BITS)
    loose["duration_ms"] = durations
    # As bytes, since numpy copies records field by field.
    return np.concatenate([packed.view(np.uint8), loose.view(np.uint8)]).view(NUMBERS)
