"""One run of the trainer."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import structlog

from engine.arrays import Flags
from engine.config import Config, configure
from engine.evaluation import gate
from engine.evaluation.split import Split
from engine.runtime.bundle import Bundle, BundleError
from engine.runtime.export import TrainedModel
from engine.serving.model import ServedModel
from engine.serving.recommender import Recommender
from engine.training.pipeline import TooLittleDataError, train
from engine.training.progress import Progress
from engine.training.warm_start import UnlikeParentError, warm_start
from schemas.errors import StreamrecError
from schemas.fields import wall_clock_ms
from stream_app.live.recommenders import MEGABYTE, policy_of, replay_recommender
from stream_app.operations.rollout import Rollout, prune
from stream_app.process.failures import explain
from stream_app.settings import Settings
from stream_app.store.deployment import Deployment
from stream_app.store.lease import LeaseHeldError
from stream_app.store.log_reader import Caps, read_capped_log
from stream_app.store.plan import Plan
from stream_app.store.registry import Origin, Version
from stream_app.store.stores import Stores
from stream_app.trainer.training import exported

log = structlog.get_logger(__name__)

_WARM_START_ABOVE = 0.5  # the share of the log that the active model knows
_GATE_CACHE_BYTES = 64 * MEGABYTE


class Outcome(NamedTuple):
    outcome: str
    reason: str
    version: int | None = None


class _NotNowError(StreamrecError):
    pass


@dataclass(frozen=True)
class Trainer:
    settings: Settings
    stores: Stores
    name: str
    progress: Progress

    def run(self) -> Outcome:
        """A failure is stored as the outcome, then raised."""
        lease = self.stores.lease
        try:
            with lease.held(self.name):
                try:
                    outcome = self._retrain()
                    prune(self.stores, self.name, self.settings.keep_bundles)
                except (_NotNowError, TooLittleDataError) as cause:
                    outcome = Outcome("skipped", str(cause))
                except Exception as error:
                    lease.finish(self.name, "failed", explain(error) or repr(error))
                    raise
                version = f"version {outcome.version}: " if outcome.version else ""
                lease.finish(self.name, outcome.outcome, version + outcome.reason)
                return outcome
        except LeaseHeldError as cause:
            return Outcome("skipped", str(cause))

    def _retrain(self) -> Outcome:
        stores, options = self.stores, self.settings.trainer
        plan = _changeable(stores.deployments.current())
        active = stores.registry.version(plan.version) if plan.version else None
        last = stores.events.last_arrival()
        inherited: str | Config = active.manifest.facts.requested if active else "default"
        config = configure(options.preset or inherited, options.overrides)
        parent = self._load_active(active) if active else None
        if not parent:  # one whose bundle is lost is replaced at once
            active = None
        self._require_new_events(active, last)
        stores.bundles.require_writable()

        caps = Caps(options.max_age_days, options.max_events, options.max_users)
        whole, arrivals = read_capped_log(stores, self.progress, last, caps)
        known = arrivals <= (active.origin.last_arrival if active else 0)
        if not (split := gate.recent_split(whole, known)):
            raise _NotNowError(
                f"the gate needs {gate.MIN_TARGETS} new steps between items, by several users"
            )

        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            model, warm = self._candidate(split, known[split.is_training_row], parent, config)
            bundle = exported(model, folder, self.progress)
            rival = self._recommender(parent) if parent else None
            verdict = gate.judge(split, self._recommender(bundle), rival, self.progress)
            if verdict.passed:
                seen, config = split.is_training_row, model.facts.requested
                model = warm_start(
                    bundle, whole, seen, config, wall_clock_ms(), self.progress, final=True
                )
                bundle = exported(model, folder, self.progress)
            stores.lease.confirm(self.name)
            parent_version = plan.version if warm else None
            origin = Origin(self.name, last, parent_version, verdict.passed, verdict.reason)
            version = stores.bundles.add(folder, bundle.manifest, origin)

        if not verdict.passed:
            return Outcome("rejected", verdict.reason, version)
        return self._promote(version, plan, verdict.reason)

    def _load_active(self, active: Version) -> Bundle | None:
        """Returns None if its files are missing or damaged. An outage of the store raises."""
        try:
            return self.stores.bundles.load(active.number)
        except BundleError as cause:
            log.warning("training afresh", cause=str(cause))
            return None

    def _require_new_events(self, active: Version | None, last: int) -> None:
        """Since the active model, or since a rejected candidate, which would only be made again."""
        versions = self.stores.registry.versions()
        earlier = [active, *(each for each in versions if each.origin.passed_gate is False)]
        since = max((each.origin.last_arrival for each in earlier if each), default=0)
        wanted = self.settings.trainer.min_new_events
        if (new := self.stores.events.count_between(since, last, wanted)) < wanted:
            raise _NotNowError(f"{new:,} new events, and it takes {wanted:,}")

    def _candidate(
        self, split: Split, known: Flags, parent: Bundle | None, config: Config
    ) -> tuple[TrainedModel, bool]:
        """And whether it was warm-started."""
        options, now_ms = self.settings.trainer, wall_clock_ms()
        if parent and options.warm_start and known.mean() > _WARM_START_ABOVE:
            try:
                return warm_start(
                    parent, split.training_log, known, config, now_ms, self.progress
                ), True
            except UnlikeParentError as cause:
                log.info("training afresh", cause=str(cause))
        return train(split.training_log, config, now_ms, self.progress), False

    def _recommender(self, bundle: Bundle) -> Recommender:
        model = ServedModel("", bundle, _GATE_CACHE_BYTES, policy_of(self.settings))
        return replay_recommender(self.settings, self.stores, model)

    def _promote(self, version: int, judged_against: Plan, reason: str) -> Outcome:
        def change(state: Deployment) -> Plan:
            if _changeable(state).version != judged_against.version:
                raise _NotNowError("another version was promoted meanwhile")
            return state.active.promoted(version)

        self.stores.lease.confirm(self.name)
        try:
            Rollout(self.stores, actor=self.name).change("promote", change)
        except _NotNowError as cause:
            return Outcome("registered", f"{reason}; but {cause}", version)
        return Outcome("promoted", reason, version)


def _changeable(state: Deployment) -> Plan:
    plan = state.wanted
    if plan.pinned:
        raise _NotNowError(f"version {plan.version} is pinned until `streamrec model release`")
    if isinstance(plan.canary, int):
        raise _NotNowError(f"version {plan.canary} is running as a canary")
    if state.switching:
        raise _NotNowError("the workers are switching to another version")
    return plan
