"""Keeps a worker in step with what SQL says, and tells SQL how the worker is doing."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from engine.serving.model import ServedModel
from stream_app.failures import explain
from stream_app.plan import Plan
from stream_app.serving import load_model, use_plan
from stream_app.store.audit import process_name
from stream_app.worker import metrics
from stream_app.worker.context import WorkerContext

log = structlog.get_logger(__name__)

_RETRY_SECONDS = 10
_WARM_USERS = 10_000
_WARM_SECONDS = 2.0
_WARMED_AT_ONCE = 8


class Follower:
    def __init__(self, context: WorkerContext) -> None:
        self._context, self._deployments = context, context.stores.deployments
        self.name = process_name()
        self._plan: Plan | None = None
        self._failed: tuple[int, float] | None = None  # the active plan, and when to try again
        self._catalogue_revision: int | None = None

    def timers(self) -> dict[Callable[[], Awaitable[None]], float]:
        """The seconds between the calls of each."""
        return {
            self.follow_plan: 0.5,
            self.follow_catalogue: 0.5,
            self.report: 1,
            self.report_quality: 3,
        }

    async def report(self) -> None:
        context, report = self._context, self._context.activity.report()
        report.serving, report.problem = str(self._plan or Plan()), context.health.why_not_ready()
        number = self._plan.number if self._plan else None
        await asyncio.to_thread(self._deployments.report, self.name, number, report)

    async def report_quality(self) -> None:
        context = self._context
        if tallies := await context.between_batches(context.quality.take):
            await asyncio.to_thread(context.stores.quality.add, tallies)

    async def leave(self) -> None:
        await self.report_quality()
        await asyncio.to_thread(self._deployments.leave, self.name)

    async def follow_catalogue(self) -> None:
        context, catalogue = self._context, self._context.stores.catalogue
        revision = await asyncio.to_thread(catalogue.revision)
        if revision != self._catalogue_revision:
            unavailable = await asyncio.to_thread(catalogue.unavailable)
            await context.between_batches(context.recommender.set_unavailable, unavailable)
            self._catalogue_revision = revision

    async def follow_plan(self) -> None:
        state = await asyncio.to_thread(self._deployments.current)
        wanted = state.wanted
        if self._plan and self._plan.number == wanted.number:
            if state.switching:
                await asyncio.to_thread(self._deployments.settle)
            return
        if self._failed and self._failed[0] == wanted.number and time.monotonic() < self._failed[1]:
            return
        try:
            models = {version: await self._prepare(version) for version in wanted.versions}
        except Exception as error:  # whatever is wrong with a bundle, the old model keeps serving
            await self._refuse(wanted, explain(error) or repr(error), is_active=not state.switching)
            if state.switching:
                await self.follow_plan()
            return
        if (await asyncio.to_thread(self._deployments.current)).wanted.number == wanted.number:
            await self._context.between_batches(self._switch, wanted, models)
            log.info("serving", plan=str(wanted))
            await self.report()

    def _switch(self, plan: Plan, models: dict[int, ServedModel]) -> None:
        context = self._context
        use_plan(context.recommender, plan, models.__getitem__)
        context.quality.plan = plan
        self._plan, self._failed, context.health.model_error = plan, None, None
        metrics.MODEL_VERSION.set(plan.version or 0)

    async def _prepare(self, version: int) -> ServedModel:
        """In the background, while the old model serves."""
        context = self._context
        for model in context.recommender.models:
            if model.version == str(version):
                return model
        model = await asyncio.to_thread(load_model, context.settings, context.stores, version)
        await self._warm(model)
        return model

    async def _warm(self, model: ServedModel) -> None:
        """The latest users first, and a few at a time, so that no batch waits long behind them."""
        context, deadline = self._context, time.monotonic() + _WARM_SECONDS
        count = min(_WARM_USERS, model.slots // 2)
        recent = await context.between_batches(context.histories.latest, count)
        for start in range(0, len(recent), _WARMED_AT_ONCE):
            await context.between_batches(model.warm, recent[start : start + _WARMED_AT_ONCE])
            if time.monotonic() > deadline:
                return

    async def _refuse(self, plan: Plan, cause: str, is_active: bool) -> None:
        metrics.REFUSALS.inc()
        log.error("cannot load model", plan=str(plan), cause=cause)
        if is_active:
            self._failed = (plan.number, time.monotonic() + _RETRY_SECONDS)
            self._context.health.model_error = f"cannot load the active {plan}: {cause}"
        else:
            await asyncio.to_thread(self._deployments.refuse, plan, f"worker {self.name}", cause)
