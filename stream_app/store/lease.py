"""Keeps training to one process at a time, and remembers the last run."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import sqlalchemy as sa

from schemas.errors import StreamrecError
from stream_app.store.database import Database
from stream_app.store.tables import trainer

LEASE_MS = 20_000
_RENEW_SECONDS = 2.0


class LeaseHeldError(StreamrecError):
    pass


class Run(msgspec.Struct):
    trainer: str
    started_ms: int
    finished_ms: int | None
    outcome: str  # running, interrupted, skipped, failed, rejected, registered or promoted
    reason: str | None


class Lease:
    """Times are the database's, so that machines' clocks need not agree."""

    def __init__(self, database: Database) -> None:
        self._database, self._now_ms = database, database.dialect.now_ms

    @contextmanager
    def held(self, name: str) -> Iterator[None]:
        """Waits out the lease of a trainer that was killed, but not that of a live one."""
        seen = self._row()
        while not self._take(name):
            time.sleep(0.5)
            if (now := self._row()).expires_ms > max(seen.expires_ms, now.now_ms):
                raise LeaseHeldError(f"the trainer {now.holder} is running")
        done = threading.Event()
        renewing = threading.Thread(target=self._keep, args=(name, done), daemon=True)
        renewing.start()
        try:
            yield
        finally:
            done.set()
            renewing.join()
            self._update(name, expires_ms=0)

    def confirm(self, name: str) -> None:
        """Renews the lease. A trainer that was paused past it must not act on what it made."""
        if not self._update(name, expires_ms=self._now_ms + LEASE_MS):
            raise StreamrecError("another trainer took the lease over")

    def finish(self, name: str, outcome: str, reason: str) -> None:
        self._update(name, finished_ms=self._now_ms, outcome=outcome, reason=reason)

    def last_run(self) -> Run | None:
        if (row := self._row()).holder is None:
            return None
        outcome = row.outcome or ("running" if row.expires_ms > row.now_ms else "interrupted")
        return Run(row.holder, row.started_ms, row.finished_ms, outcome, row.reason)

    def _take(self, name: str) -> int:
        run = {"started_ms": self._now_ms, "finished_ms": None, "outcome": None, "reason": None}
        free = trainer.update().where(trainer.c.expires_ms <= self._now_ms)
        return self._database.write(
            free.values(holder=name, expires_ms=self._now_ms + LEASE_MS, **run)
        )

    def _keep(self, name: str, done: threading.Event) -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(sa.exc.DBAPIError, StreamrecError):  # the run finds out when it confirms
                self.confirm(name)

    def _update(self, name: str, **values: object) -> int:
        return self._database.write(trainer.update().where(trainer.c.holder == name).values(values))

    def _row(self) -> sa.Row[*tuple[Any, ...]]:
        with self._database.reading() as connection:
            return connection.execute(sa.select(trainer, self._now_ms.label("now_ms"))).one()
