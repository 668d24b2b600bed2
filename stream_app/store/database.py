import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from schemas.errors import StreamrecError
from stream_app.process.failures import DatabaseOutageError
from stream_app.settings import Settings
from stream_app.store.citus import distribute
from stream_app.store.dialects import DIALECTS, is_deadlock
from stream_app.store.tables import SCHEMA_REVISION

MIGRATIONS = Path(__file__).parent / "migrations"
_VERSIONS = sa.table("alembic_version", sa.column("version_num", sa.Text))
CONVERSION = sa.table(  # one row, for as long as schema 0001's events are still being packed
    "conversion", sa.column("user_id"), sa.column("identity"), sa.column("events")
)
_ATTEMPTS, _LONGEST_PAUSE_SECONDS = 30, 0.2


class NoStoreError(StreamrecError):
    pass


@dataclass(eq=False, slots=True)
class _Use:
    """One thread's use of a connection, from when it asked for one."""

    since: float
    driver_connection: Any = None
    is_interrupted: bool = False


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self._file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        if self._file and not settings.allow_sqlite:
            raise StreamrecError(
                "SQLite is not allowed here, since other machines could not share it"
            )
        self._own_folder = settings.home if settings.database_url is None else None
        self.dialect = DIALECTS[url.get_backend_name()]
        self.engine = self.dialect.engine(url)
        self._uses: set[_Use] = set()

    @classmethod
    def open(cls, settings: Settings, create: bool = False) -> Database:
        """Creates a missing store only if asked to, and leaves an upgrade to the operator."""
        database = cls(settings)
        revision = database.revision()
        if revision is None and create and settings.create_tables:
            database.migrate()
        elif revision is None and database._file and not create:
            raise NoStoreError(
                f"there is no store at {database._file.absolute()}: check the folder, --home "
                "and --database-url, or make one with `streamrec import` or `streamrec migrate`"
            )
        elif revision is None:
            raise NoStoreError("there is no store in this database: run `streamrec migrate`")
        elif revision != SCHEMA_REVISION:
            _refuse_newer(revision)
            raise StreamrecError("the database's schema is out of date: run `streamrec migrate`")
        elif database.has_table(CONVERSION.name):
            raise StreamrecError("the database's upgrade is unfinished: run `streamrec migrate`")
        return database

    @contextmanager
    def reading(self, large: bool = False) -> Iterator[sa.Connection]:
        """Each statement sees one state of its own. `large` is for one that reads many rows."""
        self._uses.add(use := _Use(time.monotonic()))
        try:
            with self.engine.connect() as connection:
                use.driver_connection = connection.connection.driver_connection
                if large:
                    self.dialect.begin_large_read(connection)
                try:
                    yield connection
                finally:
                    use.driver_connection = None
                    if use.is_interrupted:
                        connection.invalidate()
        finally:
            self._uses.discard(use)

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self.reading() as connection:
            self.dialect.begin_writing(connection)
            yield connection
            connection.commit()

    def write_with_retries[Result](
        self, write: Callable[[sa.Connection], Result], *conflicts: type[Exception]
    ) -> Result:
        """Starts the transaction again after one of the conflicts, or a deadlock.

        Citus takes locks on several nodes at once, so no order of ours can rule deadlocks out.
        """
        for attempt in range(_ATTEMPTS):
            try:
                with self.writing() as connection:
                    return write(connection)
            except Exception as error:
                if not isinstance(error, conflicts) and not is_deadlock(error):
                    raise
            time.sleep(random.uniform(0, min(_LONGEST_PAUSE_SECONDS, 2**attempt / 1000)))
        raise DatabaseOutageError(f"other writers came first {_ATTEMPTS} times")

    def columns(self, query: sa.Select[*tuple[Any, ...]]) -> list[list[Any]]:
        """Returns a query's result as one list for each column, in no certain order."""
        gathered = sa.select(self.dialect.gather(*query.subquery().c))
        with self.reading(large=True) as connection:
            text = connection.execute(gathered).scalar_one()
        return [each or [] for each in msgspec.json.decode(text)]

    def now_us(self) -> int:
        with self.reading() as connection:
            return connection.execute(sa.select(self.dialect.now_us)).scalar_one()

    def longest_wait(self) -> float:
        """Returns the seconds for which the oldest unfinished read or write has been going on."""
        now = time.monotonic()
        return now - min((use.since for use in self._uses.copy()), default=now)

    def interrupt_older_than(self, seconds: float) -> None:
        """Makes the reads and writes fail that have been going on for so long."""
        for use in self._uses.copy():
            is_overdue = time.monotonic() - use.since > seconds
            if is_overdue and use.driver_connection:
                use.is_interrupted = True
                with suppress(Exception):  # it has ended meanwhile
                    self.dialect.interrupt(use.driver_connection)

    def write(self, statement: sa.Executable) -> int:
        """In a transaction of its own. Returns the number of rows."""
        with self.writing() as connection:
            return connection.execute(statement).rowcount

    def scrub(self) -> None:
        with self.reading() as connection:
            self.dialect.scrub(connection)

    def has_table(self, name: str) -> bool:
        if self._file and not self._file.exists():  # connecting would create it
            return False
        with self.reading() as connection:
            return sa.inspect(connection).has_table(name)

    def revision(self) -> str | None:
        if not self.has_table(_VERSIONS.name):
            return None
        with self.reading() as connection:
            revision: str | None = connection.scalar(sa.select(_VERSIONS))
            return revision

    def migrate(self) -> None:
        """Changes the tables, but leaves old events to `convert_events`. Several may run it."""
        import alembic.command  # slow to import, and rarely needed
        import alembic.config

        _refuse_newer(self.revision())
        if self._own_folder:
            self._own_folder.mkdir(parents=True, exist_ok=True)
        config = alembic.config.Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with self.writing() as connection:
            self.dialect.lock_schema(connection)
            config.attributes["connection"] = connection
            alembic.command.upgrade(config, "head")
            distribute(connection)


def _refuse_newer(revision: str | None) -> None:
    if revision is not None and (
        revision > SCHEMA_REVISION or len(revision) != len(SCHEMA_REVISION)
    ):
        raise StreamrecError(
            f"the database has schema {revision}, from a newer streamrec or another program; "
            f"this one knows up to {SCHEMA_REVISION}"
        )


def _url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.home / "streamrec.db"))
    expected = "the database URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE"
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
    except sa.exc.ArgumentError, ValueError:
        raise StreamrecError(expected) from None
    if "@" in (url.host or ""):  # the rest of the password would appear in errors as the host
        raise StreamrecError("write an @ in the database URL's password as %40")
    if url.get_backend_name() not in DIALECTS or (url.drivername == "sqlite" and not url.database):
        raise StreamrecError(expected)
    return url
