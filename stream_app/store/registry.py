"""Which model versions exist, which one should serve, and which one each worker has.

A promotion sets the wanted version. It becomes the active one when every live worker serves it,
and is undone by the first that refuses it, whether or not the operator is still watching.
"""

from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from engine.runtime.bundle import Manifest
from schemas.errors import StreamrecError
from stream_app.store.database import Database
from stream_app.store.tables import deployment, models, workers

WORKER_TIMEOUT_MS = 15_000


class Version(NamedTuple):
    number: int
    created_ms: int
    manifest: Manifest


class Deployment(NamedTuple):
    active: int | None
    wanted: int | None
    refusal: str | None


class Registry:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._now_ms = database.dialect.now_ms
        self._is_live = workers.c.seen_ms > self._now_ms - WORKER_TIMEOUT_MS

    def reserve(self) -> int:
        """A new version number. It is listed only once it is registered."""
        insert = models.insert().values(created_ms=self._now_ms).returning(models.c.version)
        with self._database.writing() as connection:
            return int(connection.execute(insert).scalar_one())

    def register(self, version: int, manifest: Manifest) -> None:
        text = msgspec.json.encode(manifest).decode()
        self._write(models.update().where(models.c.version == version).values(manifest=text))

    def versions(self) -> list[Version]:
        query = sa.select(models).where(models.c.manifest.is_not(None)).order_by(models.c.version)
        with self._database.reading() as connection:
            return [
                Version(
                    row.version, row.created_ms, msgspec.json.decode(row.manifest, type=Manifest)
                )
                for row in connection.execute(query)
            ]

    def version(self, number: int) -> Version:
        for version in self.versions():
            if version.number == number:
                return version
        raise StreamrecError(f"there is no model version {number}: see `streamrec model list`")

    def deployment(self) -> Deployment:
        with self._database.reading() as connection:
            return Deployment(*connection.execute(sa.select(deployment)).one())

    def want(self, version: int) -> None:
        self._write(deployment.update().values(wanted=version, refusal=None))

    def refuse(self, version: int, cause: str) -> None:
        self._write(
            deployment.update()
            .where(deployment.c.wanted == version, deployment.c.active.is_distinct_from(version))
            .values(wanted=deployment.c.active, refusal=cause)
        )

    def settle(self) -> None:
        """Makes the wanted version active if no live worker still serves another."""
        behind = sa.exists().where(
            self._is_live, workers.c.version.is_distinct_from(deployment.c.wanted)
        )
        switching = deployment.c.wanted.is_distinct_from(deployment.c.active)
        self._write(
            deployment.update().where(switching, ~behind).values(active=deployment.c.wanted)
        )

    def report(self, worker: str, version: int | None) -> None:
        values = {"version": version, "seen_ms": self._now_ms}
        insert = self._database.dialect.insert(workers).values(name=worker, **values)
        self._write(insert.on_conflict_do_update(index_elements=[workers.c.name], set_=values))

    def leave(self, worker: str) -> None:
        self._write(workers.delete().where((workers.c.name == worker) | ~self._is_live))

    def live_workers(self) -> dict[str, int | None]:
        query = sa.select(workers.c.name, workers.c.version).where(self._is_live)
        with self._database.reading() as connection:
            return dict(connection.execute(query.order_by(workers.c.name)).all())

    def _write(self, statement: sa.Executable) -> None:
        with self._database.writing() as connection:
            connection.execute(statement)
