"""Jobs that a process repeats for as long as it runs."""

import asyncio
from collections.abc import Awaitable, Callable

from stream_app.live.health import Health
from stream_app.process.tasks import first_to_end

Job = Callable[[], Awaitable[None]]
Timers = dict[Job, float]
"""The seconds between the calls of each job."""


async def run_timers(health: Health, timers: Timers) -> None:
    """Each job waits out its own failures, under its own name."""

    async def repeat(job: Job, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            await health.patiently(job.__name__, job)

    await first_to_end(*(repeat(job, seconds) for job, seconds in timers.items()))
