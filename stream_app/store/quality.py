"""Live quality, summed over the workers, for each arm of each plan."""

import math
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from engine.arrays import Flags, Ints
from stream_app.store.database import Database
from stream_app.store.dialects import as_json
from stream_app.store.tables import quality

USER_GROUPS = 30  # an interval over users needs only their groups' sums
COUNTS = ("lists", "fallbacks", "judged", "hits")
_BITS = 1 << 19
_PLANS_KEPT = 1000


@dataclass
class Tally:
    counts: list[list[int]] = field(
        default_factory=lambda: [[0] * len(COUNTS) for _ in range(USER_GROUPS)]
    )
    listed: set[str] = field(default_factory=set)


Tallies = dict[tuple[int, str], Tally]
"""By plan and arm."""


def merged(parts: Iterable[Tallies]) -> Tallies:
    whole: Tallies = {}
    for part in parts:
        for key, tally in part.items():
            own = whole.setdefault(key, Tally())
            own.counts = np.add(own.counts, tally.counts).tolist()
            own.listed |= tally.listed
    return whole


class ArmQuality(NamedTuple):
    plan: int
    arm: str
    first_ms: int
    last_ms: int
    counts: Ints  # [USER_GROUPS, COUNTS]
    items_listed: int


class QualityStore:
    def __init__(self, database: Database) -> None:
        self._database, self._now_ms = database, database.dialect.now_ms

    def add(self, tallies: Mapping[tuple[int, str], Tally]) -> None:
        empty = {"counts": as_json(Tally().counts), "listed": _packed(_bits_of(()))}
        with self._database.writing() as connection:
            for (plan, arm), tally in sorted(tallies.items()):
                insert = self._database.dialect.insert(quality).values(
                    plan=plan, arm=arm, first_ms=self._now_ms, last_ms=self._now_ms, **empty
                )
                locking = insert.on_conflict_do_update(
                    index_elements=["plan", "arm"], set_={"last_ms": self._now_ms}
                )
                row = connection.execute(locking.returning(quality)).one()
                counts = np.add(msgspec.json.decode(row.counts), tally.counts).tolist()
                listed = _packed(_unpacked(row.listed) | _bits_of(tally.listed))
                connection.execute(
                    quality.update()
                    .where(quality.c.plan == plan, quality.c.arm == arm)
                    .values(counts=as_json(counts), listed=listed)
                )

    def beside(self, arm: str, plans: int) -> list[ArmQuality]:
        """Every arm of the latest plans in which this one served."""
        own = sa.select(quality.c.plan).where(quality.c.arm == arm)
        latest = own.order_by(quality.c.plan.desc()).limit(plans)
        query = sa.select(quality).where(quality.c.plan.in_(latest))
        with self._database.reading() as connection:
            return [
                ArmQuality(
                    row.plan,
                    row.arm,
                    row.first_ms,
                    row.last_ms,
                    np.array(msgspec.json.decode(row.counts)),
                    _distinct(_unpacked(row.listed)),
                )
                for row in connection.execute(query.order_by(quality.c.plan, quality.c.arm))
            ]

    def forget_old(self) -> None:
        plans = sa.select(quality.c.plan).distinct().order_by(quality.c.plan.desc())
        oldest_kept = plans.offset(_PLANS_KEPT - 1).limit(1).scalar_subquery()
        self._database.write(quality.delete().where(quality.c.plan < oldest_kept))


def _bits_of(item_ids: Iterable[str]) -> Flags:
    """A set of any size in fixed space. The product spreads CRC's regular pattern."""
    hashes = np.fromiter((zlib.crc32(item_id.encode()) for item_id in item_ids), np.uint32)
    bits = np.zeros(_BITS, np.bool_)
    bits[hashes * np.uint32(0x9E3779B1) // (2**32 // _BITS)] = True
    return bits


def _distinct(bits: Flags) -> int:
    """Linear counting, which allows for the items that share a bit."""
    return round(_BITS * math.log(_BITS / max(1, _BITS - int(bits.sum()))))


def _packed(bits: Flags) -> bytes:
    return zlib.compress(np.packbits(bits).tobytes(), 1)


def _unpacked(packed: bytes) -> Flags:
    return np.unpackbits(np.frombuffer(zlib.decompress(packed), np.uint8)).astype(np.bool_)
