"""Keeps a process in step with what SQL says, and tells SQL how the process is doing."""

import asyncio
from contextlib import suppress
from typing import Literal

import sqlalchemy as sa
import structlog

from engine.rules.catalogue import Change
from engine.rules.filters import FilterError
from stream_app.live.context import Context
from stream_app.live.plan_follower import PlanFollower
from stream_app.live.recommenders import apply_catalogue_changes
from stream_app.live.timers import Timers
from stream_app.live.trending import REFRESH_SECONDS
from stream_app.store.plan import Plan

log = structlog.get_logger(__name__)

_COUNTED_AT_ONCE = 3000


class Follower:
    def __init__(self, context: Context, role: Literal["worker", "api"]) -> None:
        self._context, self._stores, self._role = context, context.stores, role
        self._plans = PlanFollower(context, self.report)
        self._reporting = asyncio.Lock()  # so that no report overwrites a later one
        self._erasures = 0  # the last that the caches have followed
        self._counted = 0  # the last arrival that the live counts have been given
        self._filter_mistakes: set[str] = set()

    def timers(self) -> Timers:
        return {
            self.apply_plan: 0.25,
            self.apply_catalogue: 0.5,
            self.apply_erasures: 1,
            self.count_stored_events: 1,
            self.report: 1,
            self.refresh_trending: REFRESH_SECONDS,
            self.probe_store: 2,
        }

    async def catch_up(self) -> None:
        """Runs before the first list. No erasure so far concerns a cache that is still empty."""
        self._erasures = (await asyncio.to_thread(self._stores.revisions)).erasures
        await self.report()
        await self.apply_catalogue()
        await self.refresh_trending()
        await self.apply_plan()

    async def apply_plan(self) -> None:
        if await self._plans.follow():
            self._counted = 0  # the new model has missed what came while it was loaded
            await self.report()

    async def apply_catalogue(self) -> None:
        context, applied = self._context, self._context.catalogue_revision

        def apply(page: list[Change]) -> None:
            context.recommender.prepare_catalogue(page)
            context.wait_between_batches(context.recommender.update_catalogue, page)

        latest = await asyncio.to_thread(apply_catalogue_changes, self._stores, applied, apply)
        if latest != applied:
            await asyncio.to_thread(self._prepare_surfaces)
            context.catalogue_revision = latest
            await self.report()

    def _prepare_surfaces(self) -> None:
        recommender, mistakes = self._context.recommender, set()
        for ask in self._context.surfaces.asks.values():
            recommender.prepare(ask)
            try:
                recommender.check_surface(ask.policy or recommender.policy)
            except FilterError as error:
                mistakes.add(str(error))
        for mistake in mistakes - self._filter_mistakes:
            log.warning("a surface's lists are empty", cause=mistake)
        self._filter_mistakes = mistakes

    async def apply_erasures(self) -> None:
        context, applied = self._context, self._erasures
        if (latest := (await asyncio.to_thread(self._stores.revisions)).erasures) == applied:
            return
        digests = await asyncio.to_thread(self._stores.erasures.since, applied)
        await context.between_batches(context.histories.drop_erased, digests)
        await asyncio.to_thread(context.trending.refresh)
        self._erasures = latest
        await self.report()

    async def count_stored_events(self) -> None:
        """Gives the live counts what other processes have stored: under heavy traffic, a sample."""
        context, events, counted = self._context, self._stores.events, self._counted
        if not any(model.live_counts for model in context.recommender.models):
            return
        if (last := await asyncio.to_thread(events.last_arrival)) != counted:
            self._counted = last
            interactions = await asyncio.to_thread(
                events.interactions_between, counted, last, _COUNTED_AT_ONCE
            )
            await context.between_batches(context.recommender.count, interactions)

    async def refresh_trending(self) -> None:
        await asyncio.to_thread(self._context.trending.refresh_if_due)

    async def report(self) -> None:
        context, next_plan, plan = self._context, self._plans.next_plan, self._plans.plan
        report, model = context.activity.report(), context.recommender.model
        report.role, report.serving = self._role, str(plan or Plan())
        report.problem = context.health.why_not_ready()
        report.backend = model.backend.name if model else None
        report.catalogue, report.erasures = context.catalogue_revision, self._erasures
        report.next_plan, number = next_plan, plan.number if plan else None
        async with self._reporting:
            await asyncio.to_thread(
                self._stores.deployments.report, self._context.name, number, report
            )

    async def probe_store(self) -> None:
        """Makes a locked or missing table show in an idle process too."""
        await asyncio.to_thread(self._stores.probe)

    async def leave(self) -> None:
        with suppress(sa.exc.DBAPIError):  # then its row expires
            await asyncio.to_thread(self._stores.deployments.leave, self._context.name)
