"""Keeps a process in step with what SQL says, and tells SQL how the process is doing."""

import asyncio
from contextlib import suppress
from typing import Literal

import sqlalchemy as sa

from stream_app.kafka.publisher import forget_keys
from stream_app.live.context import Context
from stream_app.live.plan_follower import PlanFollower
from stream_app.live.timers import Timers
from stream_app.store.erasure import digest
from stream_app.store.plan import Plan
from stream_app.store.stores import Revisions


class Follower:
    def __init__(self, context: Context, role: Literal["worker", "api"]) -> None:
        self._context, self._stores, self._role = context, context.stores, role
        self._plans = PlanFollower(context, self.report)
        self._reporting = asyncio.Lock()  # so that no report overwrites a later one
        self._applied = Revisions(0, 0)

    def timers(self) -> Timers:
        return {
            self.follow_plan: 0.25,
            self.follow_data: 0.5,
            self.report: 1,
            self.report_quality: 3,
            self.probe_store: 2,
        }

    async def catch_up(self) -> None:
        """Before the first list."""
        await self.report()
        await self.follow_data()
        await self.follow_plan()

    async def follow_plan(self) -> None:
        if await self._plans.follow():
            await self.report()

    async def follow_data(self) -> None:
        context, applied = self._context, self._applied
        if (latest := await asyncio.to_thread(self._stores.revisions)) == applied:
            return
        pages = self._stores.catalogue.changes(applied.catalogue)
        while page := await asyncio.to_thread(next, pages, None):
            await context.between_batches(context.recommender.update_catalogue, page)
        if latest.erasures != applied.erasures:
            await self._forget(applied.erasures)
        self._applied = latest
        await self.report()

    async def report(self) -> None:
        context, next_plan, plan = self._context, self._plans.next_plan, self._plans.plan
        report, model = context.activity.report(), context.recommender.model
        report.role, report.serving = self._role, str(plan or Plan())
        report.problem = context.health.why_not_ready()
        report.backend = model.backend.name if model else None
        report.catalogue, report.erasures = self._applied
        report.next_plan, number = next_plan, plan.number if plan else None
        async with self._reporting:
            await asyncio.to_thread(
                self._stores.deployments.report, self._context.name, number, report
            )

    async def report_quality(self) -> None:
        context = self._context
        if tallies := await context.between_batches(context.quality.take):
            await asyncio.to_thread(self._stores.quality.add, tallies)

    async def probe_store(self) -> None:
        """Makes a locked or missing table show in an idle process too."""
        await asyncio.to_thread(self._stores.probe)

    async def leave(self) -> None:
        with suppress(sa.exc.DBAPIError):  # then its row expires
            await self.report_quality()
            await asyncio.to_thread(self._stores.deployments.leave, self._context.name)

    async def _forget(self, since: int) -> None:
        context = self._context

        def held() -> set[str]:
            encoded = (model.cache.user_ids() for model in context.recommender.models)
            return set(context.histories.user_ids()).union(*encoded)

        def among(user_ids: set[str]) -> list[str]:
            erased = self._stores.erasures.since(since) if user_ids else set()
            return [user_id for user_id in user_ids if digest(user_id) in erased]

        def drop(user_ids: list[str]) -> None:
            forget_keys()
            context.trending.drop()
            context.histories.drop(user_ids)
            for model in context.recommender.models:
                model.cache.drop(user_ids)

        erased = await asyncio.to_thread(among, await context.between_batches(held))
        await context.between_batches(drop, erased)
