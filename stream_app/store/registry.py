"""Which model versions exist. One is listed only once its whole bundle is in the model store."""

from collections.abc import Collection
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from engine.runtime.bundle import Manifest, read_manifest
from schemas.errors import StreamrecError
from stream_app.store.audit import Audit
from stream_app.store.database import Database
from stream_app.store.dialects import as_json
from stream_app.store.tables import models

_ABANDONED_AFTER_MS = 3_600_000
_MAX_VERSION = 2**31 - 1


class State(StrEnum):
    RESERVED = "reserved"  # a folder of that name may be another database's
    UPLOADING = "uploading"
    STORED = "stored"
    RETIRED = "retired"  # its files are still to be deleted
    PRUNED = "pruned"


class Origin(msgspec.Struct):
    actor: str
    last_arrival: int = 0  # of the events that it could learn from
    parent: int | None = None  # the version that it was warm-started from
    passed_gate: bool | None = None
    gate_reason: str | None = None


class Version(NamedTuple):
    number: int
    created_ms: int
    pruned: bool
    origin: Origin
    manifest: Manifest


class Registry:
    def __init__(self, database: Database) -> None:
        self._database, self._audit = database, Audit(database)
        self._now_ms = database.dialect.now_ms

    def reserve(self) -> int:
        insert = models.insert().values(created_ms=self._now_ms, state=State.RESERVED)
        with self._database.writing() as connection:
            return int(connection.execute(insert.returning(models.c.version)).scalar_one())

    def mark(self, version: int, state: State) -> None:
        self._database.write(models.update().where(models.c.version == version).values(state=state))

    def register(self, version: int, manifest: Manifest, origin: Origin) -> None:
        update = (
            models.update()
            .where(models.c.version == version, models.c.state == State.UPLOADING)
            .values(state=State.STORED, manifest=as_json(manifest), origin=as_json(origin))
        )
        with self._database.writing() as connection:
            if not connection.execute(update).rowcount:
                raise StreamrecError(f"version {version} took so long to upload that it was pruned")
            detail = f"{manifest.facts.events:,} events"
            detail += f", warm start from version {origin.parent}" if origin.parent else ""
            self._audit.add(connection, origin.actor, "register", version, detail)
            if origin.gate_reason:
                action = "pass gate" if origin.passed_gate else "fail gate"
                self._audit.add(connection, origin.actor, action, version, origin.gate_reason)

    def versions(self, pruned: bool = False) -> list[Version]:
        return self._select(sa.true() if pruned else models.c.state == State.STORED)

    def version(self, number: int) -> Version:
        if found := 0 < number <= _MAX_VERSION and self._select(models.c.version == number):
            return found[0]
        raise _unknown(number)

    def check_stored(self, connection: sa.Connection, number: int) -> None:
        query = sa.select(models.c.state).where(models.c.version == number, _IS_REGISTERED)
        if not (state := 0 < number <= _MAX_VERSION and connection.scalar(query)):
            raise _unknown(number)
        if state != State.STORED:
            raise StreamrecError(f"version {number} has been pruned")

    def retire(
        self, connection: sa.Connection, actor: str, keep: int, needed: Collection[int]
    ) -> list[int]:
        """Old versions, and what killed runs left behind."""
        stored = sa.select(models.c.version).where(models.c.state == State.STORED)
        newest_first = connection.scalars(stored.order_by(models.c.version.desc())).all()
        old = sorted(set(newest_first[keep:]) - set(needed))
        abandoned = (models.c.state == State.UPLOADING) & (
            models.c.created_ms < self._now_ms - _ABANDONED_AFTER_MS
        )
        connection.execute(
            models.update().where(models.c.version.in_(old) | abandoned).values(state=State.RETIRED)
        )
        for version in old:
            self._audit.add(connection, actor, "prune", version, "")
        return old

    def retired(self) -> list[int]:
        query = sa.select(models.c.version).where(models.c.state == State.RETIRED)
        with self._database.reading() as connection:
            return list(connection.scalars(query))

    def _select(self, condition: sa.ColumnElement[bool]) -> list[Version]:
        query = sa.select(models).where(_IS_REGISTERED, condition).order_by(models.c.version)
        with self._database.reading() as connection:
            return list(map(_version, connection.execute(query)))


_IS_REGISTERED = models.c.manifest.is_not(None)


def _unknown(number: int) -> StreamrecError:
    return StreamrecError(f"there is no model version {number}: see `streamrec model list`")


def _version(row: sa.Row[*tuple[Any, ...]]) -> Version:
    origin = msgspec.json.decode(row.origin, type=Origin)
    manifest = read_manifest(row.manifest)
    return Version(row.version, row.created_ms, row.state != State.STORED, origin, manifest)
