from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from schemas.errors import StreamrecError
from stream_app.settings import Settings
from stream_app.store.dialects import DIALECTS
from stream_app.store.tables import SCHEMA_REVISION

MIGRATIONS = Path(__file__).parent / "migrations"
_VERSIONS = sa.table("alembic_version", sa.column("version_num", sa.Text))


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        if url.get_backend_name() == "sqlite" and not settings.allow_sqlite:
            raise StreamrecError(
                "SQLite is not allowed here, since other machines could not share it"
            )
        self.dialect = DIALECTS[url.get_backend_name()]
        self.engine = self.dialect.engine(url)
        self._reader = self.engine.execution_options(isolation_level="AUTOCOMMIT")

    @classmethod
    def open(cls, settings: Settings) -> "Database":
        """Creates missing tables, but leaves an upgrade to the operator."""
        database = cls(settings)
        revision = database.revision()
        if revision is None and settings.create_tables:
            database.migrate()
        elif revision is None:
            raise StreamrecError("the database has no tables: run `streamrec migrate`")
        elif revision != SCHEMA_REVISION:
            _refuse_newer(revision)
            raise StreamrecError("the database's schema is out of date: run `streamrec migrate`")
        return database

    def reading(self) -> sa.Connection:
        """Outside a transaction: each statement sees one state of its own."""
        return self._reader.connect()

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self.engine.begin() as connection:
            self.dialect.begin_writing(connection)
            yield connection

    def write(self, statement: sa.Executable) -> int:
        """In a transaction of its own. Returns the number of rows."""
        with self.writing() as connection:
            return connection.execute(statement).rowcount

    def scrub(self) -> None:
        with self.reading() as connection:
            self.dialect.scrub(connection)

    def revision(self) -> str | None:
        with self.reading() as connection:
            if not sa.inspect(connection).has_table(_VERSIONS.name):
                return None
            revision: str | None = connection.scalar(sa.select(_VERSIONS))
            return revision

    def migrate(self) -> None:
        """Safe for several processes at once."""
        import alembic.command  # slow to import, and rarely needed
        import alembic.config

        _refuse_newer(self.revision())
        config = alembic.config.Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with self.writing() as connection:
            self.dialect.lock_schema(connection)
            config.attributes["connection"] = connection
            alembic.command.upgrade(config, "head")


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
        settings.home.mkdir(parents=True, exist_ok=True)
        return sa.URL.create("sqlite", database=str(settings.home / "streamrec.db"))
    expected = "the database URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE"
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
    except (sa.exc.ArgumentError, ValueError):
        raise StreamrecError(expected) from None
    if "@" in (url.host or ""):  # the rest of the password would appear in errors as the host
        raise StreamrecError("write an @ in the database URL's password as %40")
    if url.get_backend_name() not in DIALECTS or (url.drivername == "sqlite" and not url.database):
        raise StreamrecError(expected)
    return url
