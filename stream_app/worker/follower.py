"""Keeps a worker in step with what SQL says: the wanted model and the catalogue."""

import asyncio
import secrets
import socket
import time

import structlog

from engine.serving.model import ServedModel
from stream_app.failures import explain
from stream_app.serving import load_model
from stream_app.worker import metrics
from stream_app.worker.context import WorkerContext

log = structlog.get_logger(__name__)

POLL_SECONDS = 0.5
_RETRY_SECONDS = 10
_WARM_USERS = 1000


class Follower:
    def __init__(self, context: WorkerContext) -> None:
        self._context, self._registry = context, context.stores.registry
        self.name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self._version: int | None = None
        self._failed: tuple[int, float] | None = None  # the active version, and when to try again
        self._catalogue_revision: int | None = None

    async def report(self) -> None:
        await asyncio.to_thread(self._registry.report, self.name, self._version)

    async def leave(self) -> None:
        await asyncio.to_thread(self._registry.leave, self.name)

    async def follow_catalogue(self) -> None:
        context, catalogue = self._context, self._context.stores.catalogue
        revision = await asyncio.to_thread(catalogue.revision)
        if revision != self._catalogue_revision:
            unavailable = await asyncio.to_thread(catalogue.unavailable)
            await context.between_batches(context.recommender.set_unavailable, unavailable)
            self._catalogue_revision = revision

    async def follow_model(self) -> None:
        active, wanted, _ = await asyncio.to_thread(self._registry.deployment)
        if wanted == self._version:
            if wanted != active:
                await asyncio.to_thread(self._registry.settle)
            return
        if self._failed and self._failed[0] == wanted and time.monotonic() < self._failed[1]:
            return
        try:
            model = None if wanted is None else await self._prepare(wanted)
        except Exception as error:  # whatever is wrong with a bundle, the old model keeps serving
            assert wanted is not None
            await self._refuse(wanted, explain(error) or repr(error), is_active=wanted == active)
            if wanted != active:
                await self.follow_model()
            return
        await self._context.between_batches(self._context.recommender.use, model)
        self._version, self._failed, self._context.health.model_error = wanted, None, None
        metrics.MODEL_VERSION.set(wanted or 0)
        log.info("serving model", version=wanted)
        await self.report()

    async def _prepare(self, version: int) -> ServedModel:
        """In the background, while the old model serves."""
        context = self._context
        model = await asyncio.to_thread(load_model, context.settings, context.stores, version)
        recent = await context.between_batches(context.histories.snapshots, _WARM_USERS)
        await asyncio.to_thread(model.warm, recent)
        return model

    async def _refuse(self, version: int, cause: str, is_active: bool) -> None:
        metrics.REFUSALS.inc()
        log.error("cannot load model", version=version, cause=cause, serving=self._version)
        if is_active:
            self._failed = (version, time.monotonic() + _RETRY_SECONDS)
            self._context.health.model_error = f"cannot load the active version {version}: {cause}"
        else:
            await asyncio.to_thread(self._registry.refuse, version, f"worker {self.name}: {cause}")
