"""Writes and removes blocks. The caller holds the locks of their users."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import starmap
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from stream_app.store import block_sizes
from stream_app.store.block_format import identity_digest, may_hold, pack, unpack
from stream_app.store.database import Database
from stream_app.store.dialects import fields_of, rows_parameter
from stream_app.store.stored_event import GIVEN_ID, Key, StoredEvent
from stream_app.store.tables import NEVER, event_blocks
from stream_app.store.user_rows import Changes, UserState

BY_TIME = attrgetter("timestamp", "arrival")
_CONTENT = (event_blocks.c.user_id, event_blocks.c.body, event_blocks.c.rest)

# The user, the type, its label, and whether the events have times. Retention then finds a type's
# old events by an index, and never meets those that it must keep.
_Kind = tuple[str, int, str, bool]


class BlockKey(msgspec.Struct, frozen=True, gc=False):
    user_id: str
    number: int


class _Summary(msgspec.Struct, gc=False):
    user_id: str
    number: int
    type: int
    label: str
    size: int
    first_ms: int
    last_ms: int
    last_arrival: int


class _Rewrite(NamedTuple):
    """New events and old blocks of one kind, which become new blocks together."""

    events: list[StoredEvent]
    replaced: Sequence[_Summary]
    newer: int  # events of this kind


class Blocks:
    def __init__(self, database: Database) -> None:
        self._dialect = dialect = database.dialect
        own, self._of_users = event_blocks.c, dialect.among_rows(event_blocks.c.user_id)
        keys = dialect.select_rows(fields_of(event_blocks, *BlockKey.__struct_fields__))
        has_key = sa.tuple_(own.user_id, own.number).in_(keys)
        self._select = sa.select(*_CONTENT).where(has_key)
        self._take = event_blocks.delete().where(has_key).returning(own.number, *_CONTENT)
        self._select_summaries = sa.select(*own[_Summary.__struct_fields__]).where(self._of_users)
        spans_times = (own.first_ms <= sa.bindparam("last")) & (
            own.dated_ms >= sa.bindparam("first")
        )
        may_repeat = spans_times | (own.has_ids & sa.bindparam("ids", type_=sa.Boolean))
        candidates = sa.select(own.user_id).where(self._of_users, may_repeat)
        self._select_digests = candidates.add_columns(own.number, own.digests)
        joined = dialect.join_bytes(own.digests)
        self._select_users_digests = candidates.add_columns(joined).group_by(own.user_id)

    def add(self, connection: sa.Connection, new: Iterable[StoredEvent], changes: Changes) -> None:
        """Packs events that no block has yet."""
        by_kind: dict[_Kind, list[StoredEvent]] = defaultdict(list)
        for event in new:
            by_kind[event.user_id, event.type, event.name or "", event.timestamp > 0].append(event)
        if not by_kind:
            return
        stored, last_numbers = self._summaries(connection, {kind[0] for kind in by_kind})
        rewrites = [
            rewrite
            for (user_id, kind, _, has_times), own in by_kind.items()
            for rewrite in _rewrites(own, stored[user_id, kind, own[0].label, has_times])
        ]
        replaced = [BlockKey(old.user_id, old.number) for each in rewrites for old in each.replaced]
        taken, blocks = self._taken(connection, replaced, changes), []
        for own, old_blocks, newer in rewrites:
            for old in old_blocks:
                own += taken[BlockKey(old.user_id, old.number)]
            own.sort(key=BY_TIME)
            for span in block_sizes.cuts(len(own), newer):
                last_numbers[user_id := own[0].user_id] += 1
                blocks.append(pack(own[span], last_numbers[user_id]))
        for block in blocks:
            change = changes[block.user_id]
            change.packed += block.size
            change.packed_ms = max(change.packed_ms, block.dated_ms)
            change.has_packed_ids |= block.has_ids
        self._dialect.insert_binary_rows(connection, event_blocks, blocks)

    def take(
        self, connection: sa.Connection, keys: Sequence[BlockKey], changes: Changes
    ) -> list[StoredEvent]:
        """Deletes blocks, and returns their events."""
        return [event for own in self._taken(connection, keys, changes).values() for event in own]

    def keys(
        self, connection: sa.Connection, user_ids: Collection[str], *only: sa.ColumnElement[bool]
    ) -> list[BlockKey]:
        query = sa.select(*event_blocks.c[BlockKey.__struct_fields__]).where(self._of_users, *only)
        return list(starmap(BlockKey, connection.execute(query, rows_parameter(list(user_ids)))))

    def read(self, connection: sa.Connection, keys: Sequence[BlockKey]) -> list[StoredEvent]:
        rows = connection.execute(self._select, rows_parameter(keys)).all() if keys else ()
        return [event for row in rows for event in unpack(*row)]

    def delete_all(self, connection: sa.Connection, user_ids: Sequence[str]) -> int:
        """Returns the number of events."""
        delete = event_blocks.delete().where(self._of_users).returning(event_blocks.c.size)
        return sum(connection.scalars(delete, rows_parameter(user_ids)))

    def repeats(
        self,
        connection: sa.Connection,
        events: Sequence[StoredEvent],
        states: Mapping[str, UserState],
    ) -> set[Key]:
        """Returns those of the events that a block has. Digests only choose the blocks to read."""
        with_ids, late = list[StoredEvent](), list[StoredEvent]()
        for event in events:
            if (state := states[event.user_id]).packed_ms == NEVER:
                continue
            if event.identity[0] == GIVEN_ID:
                if state.has_packed_ids:
                    with_ids.append(event)
            elif event.own_ms <= state.packed_ms:
                late.append(event)
        if not (suspects := with_ids + late):
            return set()
        wanted: dict[str, list[bytes]] = defaultdict(list)
        for event in suspects:
            wanted[event.user_id].append(identity_digest(event.identity))
        times = [event.own_ms for event in late] or [NEVER]
        given: dict[str, Any] = {"first": min(times), "last": max(times), "ids": bool(with_ids)}
        # Most batches end with the first statement, whose one row for each user is cheaper.
        rows = connection.execute(self._select_users_digests, given | rows_parameter(list(wanted)))
        if not (user_ids := [each for each, own in rows.all() if may_hold(own, wanted[each])]):
            return set()
        blocks = connection.execute(self._select_digests, given | rows_parameter(user_ids)).all()
        keys = [
            BlockKey(each, number) for each, number, own in blocks if may_hold(own, wanted[each])
        ]
        packed = {event.key for event in self.read(connection, keys)}
        return packed.intersection(event.key for event in suspects)

    def _taken(
        self, connection: sa.Connection, keys: Sequence[BlockKey], changes: Changes
    ) -> dict[BlockKey, list[StoredEvent]]:
        taken = {}
        rows = connection.execute(self._take, rows_parameter(keys)).all() if keys else ()
        for number, user_id, body, rest in rows:
            taken[BlockKey(user_id, number)] = events = unpack(user_id, body, rest)
            changes[user_id].packed -= len(events)
        return taken

    def _summaries(
        self, connection: sa.Connection, user_ids: Collection[str]
    ) -> tuple[dict[_Kind, list[_Summary]], dict[str, int]]:
        """Returns each kind's blocks, the newest first, and each user's highest number."""
        rows = connection.execute(self._select_summaries, rows_parameter(list(user_ids))).all()
        by_kind: dict[_Kind, list[_Summary]] = defaultdict(list)
        last_numbers = dict.fromkeys(user_ids, 0)
        by_time = attrgetter("last_ms", "last_arrival")
        for each in sorted(starmap(_Summary, rows), key=by_time, reverse=True):
            by_kind[each.user_id, each.type, each.label, each.first_ms > 0].append(each)
            last_numbers[each.user_id] = max(last_numbers[each.user_id], each.number)
        return by_kind, last_numbers


def _rewrites(new: list[StoredEvent], stored: Sequence[_Summary]) -> list[_Rewrite]:
    """Plans the blocks for new events of one kind, and the merging of those that have aged."""
    last_ms = max(event.timestamp for event in new)
    newer = sum(each.size for each in stored if each.first_ms > last_ms)
    takes_newest = bool(stored) and not newer and stored[0].size < block_sizes.SMALLEST
    newest, others = (stored[:1], stored[1:]) if takes_newest else ([], stored)
    ahead = 0 if newer else len(new) + sum(each.size for each in newest)
    runs = block_sizes.merges([each.size for each in others], ahead)
    merged = [_Rewrite([], others[run], block_sizes.LARGEST) for run in runs]
    return [_Rewrite(new, newest, newer), *merged]
