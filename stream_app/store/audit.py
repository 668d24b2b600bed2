"""Who did what to the models, written in the transaction that did it."""

import getpass
import secrets
import socket
from typing import NamedTuple

import sqlalchemy as sa

from stream_app.store.database import Database
from stream_app.store.tables import audit


class Entry(NamedTuple):
    at_ms: int
    actor: str
    action: str
    version: int | None
    detail: str


def operator_name() -> str:
    try:
        user = getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        user = "operator"
    return f"{user}@{socket.gethostname()}"


def process_name() -> str:
    return f"{socket.gethostname()}-{secrets.token_hex(3)}"


class Audit:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self, connection: sa.Connection, actor: str, action: str, version: int | None, detail: str
    ) -> int:
        values = {"actor": actor, "action": action, "version": version, "detail": detail}
        insert = audit.insert().values(at_ms=self._database.dialect.now_ms, **values)
        return int(connection.execute(insert.returning(audit.c.id)).scalar_one())

    def entries(self, limit: int, version: int | None = None) -> list[Entry]:
        """The latest, oldest first."""
        query = sa.select(*(audit.c[name] for name in Entry._fields))
        if version is not None:
            query = query.where(audit.c.version == version)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(audit.c.id.desc()).limit(limit)).all()
        return [Entry(*row) for row in reversed(rows)]
