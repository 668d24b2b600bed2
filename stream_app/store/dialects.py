"""All that differs between PostgreSQL and SQLite.

Batches cross as JSON in both directions, which costs a tenth of binding or fetching rows.
"""

import os
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import msgspec
import sqlalchemy as sa
import tenacity
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.types import TypeEngine

Fields = Mapping[str, TypeEngine[Any]]

# A server that vanished without a word is given up within a minute.
_TIMEOUTS = {
    "connect_timeout": "10",
    "keepalives_idle": "20",
    "keepalives_interval": "5",
    "tcp_user_timeout": "40000",
}
_MIGRATION_LOCK = 0x73747265616D
_READ_ONLY, _DEADLOCK = "25006", "40P01"  # SQLSTATEs

# Nothing is set for a session, since behind PgBouncer the next transaction may get another one.
# Compiling a query never pays, and a paused process must not keep its locks from the others.
# Citus would prevent deadlocks by letting only one batch at a time write to a shard.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL jit = off;
    SET LOCAL idle_in_transaction_session_timeout = '15s';
    SET LOCAL citus.enable_deadlock_prevention = off;
"""
# Offsets are committed on the strength of a transaction. A stronger level is left as it is.
_DURABLY = """
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') IN ('off', 'local')
"""


def rows_parameter(rows: Sequence[object]) -> dict[str, str]:
    return {"rows": msgspec.json.encode(rows).decode()}


def as_json(value: object) -> str:
    """Equal values give equal text."""
    return msgspec.json.encode(value, order="deterministic").decode()


def fields_of(table: sa.Table, *names: str) -> Fields:
    return {name: table.c[name].type for name in names}


def is_deadlock(error: BaseException) -> bool:
    return getattr(getattr(error, "orig", None), "sqlstate", None) == _DEADLOCK


class Dialect(Protocol):
    now_ms: sa.ColumnElement[int]  # the one clock that all processes share
    now_us: sa.ColumnElement[int]

    def engine(self, url: sa.URL) -> sa.Engine: ...

    def begin_writing(self, connection: sa.Connection) -> None: ...

    def begin_large_read(self, connection: sa.Connection) -> None: ...

    def interrupt(self, driver_connection: Any) -> None:
        """Makes the statement that another thread is waiting for fail."""

    def lock_schema(self, connection: sa.Connection) -> None: ...

    def insert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert: ...

    def select_rows(self, fields: Fields) -> sa.Select[*tuple[Any, ...]]:
        """The objects in `rows_parameter`, in their order."""

    def insert_binary_rows(
        self, connection: sa.Connection, table: sa.Table, rows: Sequence[msgspec.Struct]
    ) -> None:
        """Inserts rows that have every column, of which some are bytes."""

    def shrink(self, connection: sa.Connection, table: sa.Table) -> None:
        """Gives back the space of a table's deleted rows. The table is locked meanwhile."""

    def scrub(self, connection: sa.Connection) -> None:
        """Removes deleted rows from the files, as far as a client can."""

    def among_rows(self, column: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
        """Whether a column is one of the strings in `rows_parameter`."""

    def gather(self, *columns: sa.ColumnElement[Any]) -> sa.ColumnElement[str]:
        """Returns the rows as a JSON array with an array, or null, for each column."""

    def join_bytes(self, column: sa.ColumnElement[bytes]) -> sa.ColumnElement[bytes]:
        """Returns the rows' values, one after the other."""


def _drop_read_only_sessions(context: sa.engine.ExceptionContext) -> None:
    """A session stays read-only after its server is writable again, or replaced by a failover."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY:
        context.is_disconnect = True  # which empties the pool


def _prefer_the_primary(_: Any, __: Any, ___: Any, parameters: dict[str, Any]) -> None:
    """Of several hosts, the first that answers may have become a standby."""
    if "," in str(parameters.get("host")):
        parameters.setdefault("target_session_attrs", "read-write")


class PostgreSql:
    now_ms: sa.ColumnElement[int] = sa.literal_column(
        "(SELECT CAST(EXTRACT(epoch FROM clock_timestamp()) * 1000 AS bigint))", sa.BigInteger
    )
    now_us: sa.ColumnElement[int] = sa.literal_column(
        "(SELECT CAST(EXTRACT(epoch FROM clock_timestamp()) * 1e6 AS bigint))", sa.BigInteger
    )

    def engine(self, url: sa.URL) -> sa.Engine:
        # A plan prepared while the tables were small would go on scanning them whole.
        arguments = {"prepare_threshold": None, "client_encoding": "utf8", "autocommit": True}
        url = url.set(drivername="postgresql+psycopg", query={**_TIMEOUTS, **url.query})
        engine = sa.create_engine(url, connect_args=arguments, hide_parameters=True)
        sa.event.listen(engine, "do_connect", _prefer_the_primary)
        sa.event.listen(engine, "handle_error", _drop_read_only_sessions)
        return engine

    def begin_writing(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(_BEGIN + _DURABLY)

    def begin_large_read(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(_BEGIN)

    def interrupt(self, driver_connection: Any) -> None:
        # Cancelling frees a server process that waits for a lock. A frozen server ignores it.
        with socket.socket(fileno=os.dup(driver_connection.fileno())) as own:
            with suppress(Exception):
                driver_connection.cancel_safe(timeout=2)
            own.shutdown(socket.SHUT_RDWR)

    def lock_schema(self, connection: sa.Connection) -> None:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))

    def insert(self, table: sa.Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def select_rows(self, fields: Fields) -> sa.Select[*tuple[Any, ...]]:
        records = sa.func.json_to_recordset(self._parameter()).table_valued(
            *(sa.column(name, kind) for name, kind in fields.items())
        )
        return sa.select(records.render_derived(with_types=True))

    def insert_binary_rows(
        self, connection: sa.Connection, table: sa.Table, rows: Sequence[msgspec.Struct]
    ) -> None:
        binary = {each.name for each in table.c if isinstance(each.type, sa.LargeBinary)}
        fields = {each.name: sa.Text() if each.name in binary else each.type for each in table.c}
        given = self.select_rows(fields).subquery()
        values = (sa.func.decode(e, "base64") if e.name in binary else e for e in given.c)
        insert = table.insert().from_select(list(fields), sa.select(*values))
        connection.execute(insert, rows_parameter(rows))

    def shrink(self, connection: sa.Connection, table: sa.Table) -> None:
        # It waits for the lock, since autovacuum is often at work on the table just then.
        connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {table.name}")

    def scrub(self, connection: sa.Connection) -> None:
        pass

    def among_rows(self, column: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
        strings = sa.select(sa.func.json_array_elements_text(self._parameter()))
        return column == sa.any_(sa.func.array(strings.scalar_subquery()))

    def gather(self, *columns: sa.ColumnElement[Any]) -> sa.ColumnElement[str]:
        return sa.cast(sa.func.json_build_array(*map(sa.func.json_agg, columns)), sa.Text)

    def join_bytes(self, column: sa.ColumnElement[bytes]) -> sa.ColumnElement[bytes]:
        return sa.func.string_agg(column, sa.literal_column("''"), type_=sa.LargeBinary)

    def _parameter(self) -> sa.ColumnElement[Any]:
        return sa.cast(sa.bindparam("rows", type_=sa.Text), sa.JSON)


# The switch to WAL fails at once, without waiting, if another process is making it too.
@tenacity.retry(
    retry=tenacity.retry_if_exception_message("database is locked"),
    wait=tenacity.wait_random(0, 0.05),
    stop=tenacity.stop_after_delay(10),
    reraise=True,
)
def _configure_sqlite(connection: Any, _: Any) -> None:
    # FULL, because offsets are committed on the strength of a transaction.
    connection.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-65536; "
        "PRAGMA secure_delete=ON"
    )
    connection.create_function("now_us", 0, lambda: time.time_ns() // 1000)


class Sqlite:
    now_ms: sa.ColumnElement[int] = sa.literal_column(
        "CAST(round((julianday('now') - 2440587.5) * 86400000) AS integer)", sa.BigInteger
    )
    now_us: sa.ColumnElement[int] = sa.literal_column("(SELECT now_us())", sa.BigInteger)

    def engine(self, url: sa.URL) -> sa.Engine:
        arguments = {"timeout": 60, "isolation_level": None}
        engine = sa.create_engine(url, connect_args=arguments, hide_parameters=True)
        sa.event.listen(engine, "connect", _configure_sqlite)
        return engine

    def begin_writing(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def begin_large_read(self, connection: sa.Connection) -> None:
        pass

    def interrupt(self, driver_connection: Any) -> None:
        driver_connection.interrupt()

    def lock_schema(self, connection: sa.Connection) -> None:
        pass

    def insert(self, table: sa.Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def select_rows(self, fields: Fields) -> sa.Select[*tuple[Any, ...]]:
        value = self._elements().c.value
        columns = (sa.func.json_extract(value, f"$.{name}").label(name) for name in fields)
        # Without a WHERE, SQLite reads an upsert's ON as that of a join.
        return sa.select(*columns).where(sa.true())

    def insert_binary_rows(
        self, connection: sa.Connection, table: sa.Table, rows: Sequence[msgspec.Struct]
    ) -> None:
        connection.execute(table.insert(), list(map(msgspec.structs.asdict, rows)))

    def shrink(self, connection: sa.Connection, table: sa.Table) -> None:
        pass  # any table can use the pages that came free

    def scrub(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def among_rows(self, column: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
        return column.in_(sa.select(self._elements().c.value))

    def gather(self, *columns: sa.ColumnElement[Any]) -> sa.ColumnElement[str]:
        arrays = (sa.func.json_group_array(each, type_=sa.Text) for each in columns)
        return sa.func.printf(f"[{','.join(['%s'] * len(columns))}]", *arrays, type_=sa.Text)

    def join_bytes(self, column: sa.ColumnElement[bytes]) -> sa.ColumnElement[bytes]:
        return sa.cast(sa.func.group_concat(column, ""), sa.LargeBinary)

    def _elements(self) -> sa.TableValuedAlias:
        return sa.func.json_each(sa.bindparam("rows", type_=sa.Text)).table_valued("value")


DIALECTS: dict[str, Dialect] = {
    "postgresql": PostgreSql(),
    "postgres": PostgreSql(),
    "sqlite": Sqlite(),
}
