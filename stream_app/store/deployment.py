"""Which plan should serve, and which one each worker has.

A change sets the wanted plan. That becomes the active one when every live worker serves it, and is
undone by the first that refuses it, whether or not the operator is still watching.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from schemas.errors import StreamrecError
from stream_app.store.audit import Audit
from stream_app.store.database import Database
from stream_app.store.dialects import as_json
from stream_app.store.plan import Plan
from stream_app.store.registry import Registry
from stream_app.store.tables import deployment, workers

WORKER_TIMEOUT_MS = 15_000


class Deployment(msgspec.Struct):
    active: Plan = Plan()
    wanted: Plan = Plan()
    refusal: str | None = None  # why the last change was undone

    @property
    def switching(self) -> bool:
        return self.active.number != self.wanted.number


class WorkerReport(msgspec.Struct):
    """Rates and latencies are of the last few seconds."""

    role: str = "worker"
    serving: str = ""
    next_plan: int | None = None  # the number of one that it is about to switch to
    catalogue: int = 0  # the revisions that it has applied
    erasures: int = 0
    backend: str | None = None
    problem: str | None = None
    partitions: int = 0
    lag: int = 0
    events_per_second: float = 0
    lists_per_second: float = 0
    median_ms: float | None = None
    p99_ms: float | None = None
    cache_hit_rate: float | None = None


def live_names(now_ms: sa.ColumnElement[int]) -> sa.Select[str]:
    """Returns a query for the processes that have reported lately."""
    return sa.select(workers.c.name).where(workers.c.seen_ms > now_ms - WORKER_TIMEOUT_MS)


class Deployments:
    def __init__(self, database: Database, registry: Registry) -> None:
        self._database, self._registry, self._audit = database, registry, Audit(database)
        self._now_ms = database.dialect.now_ms
        self._is_live = workers.c.name.in_(live_names(self._now_ms).correlate(None))

    def current(self) -> Deployment:
        with self._database.reading() as connection:
            return _decoded(connection.execute(sa.select(deployment)).scalar_one())

    def want(self, actor: str, action: str, change: Callable[[Deployment], Plan]) -> Plan:
        with self._locked() as (connection, state):
            plan = change(state)
            for version in plan.versions:
                self._registry.check_stored(connection, version)
            subject = plan.canary if action == "canary" else plan.version
            number = self._audit.add(
                connection, actor, action, subject if isinstance(subject, int) else None, str(plan)
            )
            state.wanted, state.refusal = replace(plan, number=number), None
        return state.wanted

    def refuse(self, plan: Plan, actor: str, cause: str) -> None:
        with self._locked() as (connection, state):
            if state.switching and state.wanted.number == plan.number:
                state.wanted, state.refusal = state.active, f"{actor}: {cause}"
                new = set(plan.versions) - set(state.active.versions)
                self._audit.add(connection, actor, "refuse", max(new, default=None), cause)

    def settle(self) -> Deployment:
        """Makes the wanted plan active if no live worker still serves another."""
        with self._locked() as (connection, state):
            plan = state.wanted
            behind = sa.exists().where(self._is_live, workers.c.plan.is_distinct_from(plan.number))
            if state.switching and not connection.scalar(sa.select(behind)):
                state.active = plan
                self._audit.add(connection, "workers", "serve", plan.version, str(plan))
        return state

    def release(self, actor: str) -> Plan:
        with self._locked() as (connection, state):
            if not state.wanted.pinned:
                raise StreamrecError("no version is pinned")
            state.active = replace(state.active, pinned=False)
            state.wanted = replace(state.wanted, pinned=False)
            self._audit.add(connection, actor, "release", state.wanted.version, "")
        return state.wanted

    def retire_old(self, actor: str, keep: int) -> list[int]:
        """All but the newest versions, those in use and the one that a rollback needs."""
        with self._locked() as (connection, state):
            plans = (state.active, state.wanted)
            needed = {each for plan in plans for each in (*plan.versions, *plan.earlier[:1])}
            retired = self._registry.retire(connection, actor, keep, needed)
            state.active, state.wanted = (
                replace(plan, earlier=tuple(each for each in plan.earlier if each not in retired))
                for plan in plans
            )
        return retired

    def report(self, worker: str, plan: int | None, report: WorkerReport) -> None:
        values = {"plan": plan, "report": as_json(report), "seen_ms": self._now_ms}
        insert = self._database.dialect.insert(workers).values(name=worker, **values)
        self._database.write(
            insert.on_conflict_do_update(index_elements=[workers.c.name], set_=values)
        )

    def leave(self, worker: str) -> None:
        self._database.write(workers.delete().where((workers.c.name == worker) | ~self._is_live))

    def live_workers(self) -> dict[str, tuple[int | None, WorkerReport]]:
        """Each one's plan number and report."""
        query = sa.select(workers).where(self._is_live).order_by(workers.c.name)
        with self._database.reading() as connection:
            return {
                row.name: (row.plan, msgspec.json.decode(row.report, type=WorkerReport))
                for row in connection.execute(query)
            }

    @contextmanager
    def _locked(self) -> Iterator[tuple[sa.Connection, Deployment]]:
        """What the caller changes in the state is written back."""
        with self._database.writing() as connection:
            text = connection.execute(sa.select(deployment).with_for_update()).scalar_one()
            yield connection, (state := _decoded(text))
            if state != _decoded(text):
                connection.execute(deployment.update().values(state=as_json(state)))


def _decoded(text: str) -> Deployment:
    return msgspec.json.decode(text, type=Deployment)
