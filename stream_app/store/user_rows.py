"""Each user's counters. Their row is also their lock, which is taken by changing it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import starmap
from typing import Any

import msgspec
import sqlalchemy as sa

from stream_app.store.database import Database
from stream_app.store.dialects import fields_of, rows_parameter
from stream_app.store.tables import NEVER, users


class UserState(msgspec.Struct, gc=False):
    """Has the columns of `users` that a writer needs."""

    user_id: str
    sequence: int
    revision: int
    arrival: int
    loose: int
    packed_ms: int
    has_packed_ids: bool
    forgotten_ms: int | None
    link: str | None


class Change(msgspec.Struct, gc=False):
    """The counts are added to the user's. The other fields can only rise."""

    user_id: str
    sequence: int = 0
    revision: int = 0
    loose: int = 0
    packed: int = 0
    packed_ms: int = NEVER
    has_packed_ids: bool = False
    forgotten_ms: int | None = None


class Changes(dict[str, Change]):
    """Collects what a transaction does to its users, so that one statement can store it."""

    def __missing__(self, user_id: str) -> Change:
        self[user_id] = change = Change(user_id)
        return change


class _Count(msgspec.Struct, gc=False):
    user_id: str
    sequence: int


class UserRows:
    """Rows are locked in the order of their ids, so that writers on one server never deadlock."""

    def __init__(self, database: Database) -> None:
        self._dialect = dialect = database.dialect
        self._count, self._change = self._count_statement(), self._change_statement()
        self._delete = users.delete().where(dialect.among_rows(users.c.user_id))

    def count(
        self, connection: sa.Connection, new_events: Mapping[str, int], arrivals: int
    ) -> dict[str, UserState]:
        """Counts new events as loose, and reserves so many arrival numbers for each user.

        An unknown user gets a row too, so that another writer who is about to make one waits.
        """
        rows = [_Count(user_id, new_events[user_id]) for user_id in sorted(new_events)]
        parameters = {**rows_parameter(rows), "arrivals": arrivals}
        return _states(connection.execute(self._count, parameters))

    def lock(self, connection: sa.Connection, user_ids: Iterable[str]) -> dict[str, UserState]:
        return self.change(connection, Changes({each: Change(each) for each in user_ids}))

    def change(self, connection: sa.Connection, changes: Changes) -> dict[str, UserState]:
        """Stores the changes, and empties them."""
        if not (rows := [changes.pop(user_id) for user_id in sorted(changes)]):
            return {}
        return _states(connection.execute(self._change, rows_parameter(rows)))

    def delete(self, connection: sa.Connection, user_ids: Iterable[str]) -> None:
        if rows := list(user_ids):
            connection.execute(self._delete, rows_parameter(rows))

    @contextmanager
    def locked(self, connection: sa.Connection, user_ids: Iterable[str]) -> Iterator[Changes]:
        """Locks users for upkeep, and in the end stores the changes. It leaves no new row."""
        states = self.lock(connection, user_ids)
        yield (changes := Changes())
        self.change(connection, changes)
        self.delete(connection, (each for each, state in states.items() if not state.revision))

    def _count_statement(self) -> sa.Executable:
        given = self._dialect.select_rows(fields_of(users, *_Count.__struct_fields__)).subquery()
        counted = ("sequence", "revision", "loose")
        arrivals = sa.bindparam("arrivals", type_=sa.BigInteger)
        rows = sa.select(
            given.c.user_id,
            *(given.c.sequence.label(name) for name in counted),
            self._dialect.now_us + arrivals,
            arrivals,
        )
        insert = self._dialect.insert(users).from_select(
            ["user_id", *counted, "arrival", "reserved"], rows.where(sa.true())
        )
        # A user's arrival numbers rise even if the clock is set back.
        arrival = _greater(users.c.arrival + insert.excluded.reserved, insert.excluded.arrival)
        return _upsert(insert, counted, arrival=arrival, reserved=insert.excluded.reserved)

    def _change_statement(self) -> sa.Executable:
        fields = fields_of(users, *Change.__struct_fields__)
        insert = self._dialect.insert(users).from_select(
            list(fields), self._dialect.select_rows(fields)
        )
        return _upsert(
            insert,
            ("sequence", "revision", "loose", "packed"),
            packed_ms=_greater(users.c.packed_ms, insert.excluded.packed_ms),
            has_packed_ids=users.c.has_packed_ids | insert.excluded.has_packed_ids,
            forgotten_ms=sa.func.coalesce(insert.excluded.forgotten_ms, users.c.forgotten_ms),
        )


def _upsert(insert: Any, added: Iterable[str], **others: sa.ColumnElement[Any]) -> sa.Executable:
    sums = {name: users.c[name] + insert.excluded[name] for name in added}
    upsert = insert.on_conflict_do_update(index_elements=[users.c.user_id], set_=sums | others)
    statement: sa.Executable = upsert.returning(*users.c[UserState.__struct_fields__])
    return statement


def _greater(one: sa.ColumnElement[int], other: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    return sa.case((one > other, one), else_=other)


def _states(result: sa.Result[*tuple[Any, ...]]) -> dict[str, UserState]:
    return {state.user_id: state for state in starmap(UserState, result.all())}
