"""Loads what the deployment wants, and switches to it between two batches."""

import asyncio
import ctypes
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import structlog

from engine.serving.model import ServedModel
from stream_app.live import metrics
from stream_app.live.context import Context
from stream_app.live.recommenders import load_model, use_plan
from stream_app.process.failures import explain, is_database_failure
from stream_app.store.plan import Plan

log = structlog.get_logger(__name__)

_RETRY_SECONDS = 10


def _release(models: list[ServedModel]) -> None:
    models.clear()
    with suppress(AttributeError):  # only glibc has it, and needs it
        ctypes.CDLL(None).malloc_trim(0)


class PlanFollower:
    def __init__(self, context: Context, report: Callable[[], Awaitable[None]]) -> None:
        self._report = report
        self._context, self._deployments = context, context.stores.deployments
        # Always the same thread, because the allocator keeps freed memory for each.
        self._loader = ThreadPoolExecutor(1, "loader")
        self.plan: Plan | None = None
        self.next_plan: int | None = None
        self._failed: tuple[int, float] | None = None  # the active plan, and when to try again

    async def follow(self) -> bool:
        """Returns whether it switched."""
        state = await asyncio.to_thread(self._deployments.current)
        wanted = state.wanted
        if self.plan and self.plan.number == wanted.number:
            if state.switching:
                await asyncio.to_thread(self._deployments.settle)
            return False
        if self._failed and self._failed[0] == wanted.number and time.monotonic() < self._failed[1]:
            return False
        try:
            models = {version: await self._prepare(version) for version in wanted.versions}
        except Exception as error:  # whatever is wrong with a bundle, the old model keeps serving
            if is_database_failure(error):
                raise
            await self._refuse(wanted, explain(error) or repr(error), is_active=not state.switching)
            return state.switching and await self.follow()
        if (retired := await self._switch_if_wanted(wanted, models)) is None:
            return await self.follow()
        await asyncio.wrap_future(self._loader.submit(_release, retired))
        log.info("serving", plan=str(wanted))
        return True

    async def _switch_if_wanted(
        self, plan: Plan, models: dict[int, ServedModel]
    ) -> list[ServedModel] | None:
        """Says so before the last look, so that whoever undoes the plan knows to wait for it."""
        self.next_plan = plan.number
        try:
            await self._report()
            if (await asyncio.to_thread(self._deployments.current)).wanted.number != plan.number:
                return None
            return await self._context.between_batches(self._switch, plan, models)
        finally:
            self.next_plan = None

    def _switch(self, plan: Plan, models: dict[int, ServedModel]) -> list[ServedModel]:
        context, retired = self._context, self._context.recommender.models
        use_plan(context.recommender, plan, models.__getitem__)
        context.quality.plan = plan
        self.plan, self._failed, context.health.model_error = plan, None, None
        metrics.MODEL_VERSION.set(plan.version or 0)
        model = context.recommender.model
        metrics.MODEL_DATA_TIME.set(model.facts.newest_timestamp / 1000 if model else 0)
        return retired

    async def _prepare(self, version: int) -> ServedModel:
        """In the background, while the old model serves."""
        for model in self._context.recommender.models:
            if model.version == str(version):
                return model
        model = await asyncio.wrap_future(self._loader.submit(self._load, version))
        log.info("loaded", version=version, backend=model.backend.name, not_used=model.passed_over)
        return model

    def _load(self, version: int) -> ServedModel:
        model = load_model(self._context.settings, self._context.stores, version)
        # This only reads the catalogue. What changes meanwhile is applied again at the switch.
        model.apply_catalogue(self._context.recommender.catalogue)
        return model

    async def _refuse(self, plan: Plan, cause: str, is_active: bool) -> None:
        metrics.REFUSALS.inc()
        log.error("cannot load model", plan=str(plan), cause=cause)
        if is_active:
            self._failed = (plan.number, time.monotonic() + _RETRY_SECONDS)
            self._context.health.model_error = f"cannot load the active {plan}: {cause}"
        else:
            await asyncio.to_thread(
                self._deployments.refuse, plan, f"worker {self._context.name}", cause
            )
