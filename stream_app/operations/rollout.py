"""Changes what serves, and watches the workers do it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from engine.serving.model import ServedModel
from schemas.errors import StreamrecError
from stream_app.store.audit import operator_name
from stream_app.store.deployment import Deployment
from stream_app.store.plan import SWITCH_SECONDS, Arm, Plan
from stream_app.store.stores import Stores

_POLL_SECONDS = 0.05
_RESTORE_SECONDS = 30.0


@dataclass(frozen=True)
class Rollout:
    """Each change returns when every live worker serves it. On any failure the old plan stays."""

    stores: Stores
    on_switch: Callable[[str, Plan], None] = lambda worker, plan: None
    timeout_seconds: float = SWITCH_SECONDS
    actor: str = field(default_factory=operator_name)

    def promote(self, version: int) -> Plan:
        return self.change("promote", lambda state: state.active.promoted(version))

    def roll_back(self) -> Plan:
        def back(state: Deployment) -> Plan:
            if state.active.version not in (None, state.wanted.version) and not state.wanted.pinned:
                return replace(state.active, pinned=True)  # from a promotion that is under way
            return state.active.rolled_back()

        return self.change("rollback", back)

    def canary(self, arm: Arm, percent: float) -> Plan:
        return self.change("canary", lambda state: state.active.with_canary(arm, percent))

    def change(self, action: str, change: Callable[[Deployment], Plan]) -> Plan:
        deployments = self.stores.deployments
        if not deployments.live_workers():  # then nothing else would check the bundles
            state = deployments.current()
            for version in set(change(state).versions):
                ServedModel(str(version), self.stores.bundles.load(version), cache_bytes=0)
        plan = deployments.want(self.actor, action, change)
        if behind := self._wait_for(plan, set(), self.timeout_seconds):
            cause = f"{', '.join(sorted(behind))} did not switch in {self.timeout_seconds:g} s"
            deployments.refuse(plan, self.actor, cause)
        state = deployments.current()
        if state.active.number == plan.number:
            return plan
        if not state.refusal:
            raise StreamrecError(f"did not switch to {plan}: another change came first")
        serving = deployments.live_workers().items()
        stayed = {name for name, (n, report) in serving if plan.number not in (n, report.next_plan)}
        self._wait_for(state.wanted, stayed, _RESTORE_SECONDS)
        raise StreamrecError(f"did not switch to {plan}: {state.refusal}")

    def _wait_for(self, plan: Plan, done: set[str], seconds: float) -> set[str]:
        """Until the plan serves or is no longer wanted. Returns the workers that are too slow."""
        deployments, deadline = self.stores.deployments, time.monotonic() + seconds
        while True:
            state, workers = deployments.settle(), deployments.live_workers()
            for name, (number, report) in workers.items():
                if number == plan.number and report.next_plan is None and name not in done:
                    done.add(name)
                    self.on_switch(name, plan)
            behind = workers.keys() - done
            if state.wanted.number != plan.number or not (state.switching or behind):
                return set()
            if behind and time.monotonic() > deadline:
                return behind
            time.sleep(_POLL_SECONDS)


def prune(stores: Stores, actor: str, keep: int) -> list[int]:
    retired = stores.deployments.retire_old(actor, keep)
    stores.bundles.delete_retired()
    stores.quality.forget_old()
    return retired
