"""Runs a process's tasks so that none ends unnoticed, and none outlives its owner."""

import asyncio
from collections.abc import Collection, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from stream_app.process.failures import OutageError

_CANCEL_ROUNDS = 20
_family: ContextVar[WeakSet[asyncio.Task[Any]] | None] = ContextVar("family", default=None)


async def first_to_end[Result](*jobs: Coroutine[Any, Any, Result]) -> Result:
    """Runs the jobs until one ends, then stops the others. Returns or raises what that one did."""
    tasks = [asyncio.create_task(job, name=getattr(job, "__qualname__", None)) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    first = next(task for task in tasks if task in done)
    if first.cancelled():  # a library let one of its own cancellations escape
        raise OutageError(f"the task {first.get_name()} was cancelled from within")
    return first.result()


@contextmanager
def descendants() -> Iterator[WeakSet[asyncio.Task[Any]]]:
    """Collects the tasks that are started in the block, and all that those start later."""
    asyncio.get_running_loop().set_task_factory(_create_task)
    family = WeakSet[asyncio.Task[Any]]()
    token = _family.set(family)
    try:
        yield family
    finally:
        _family.reset(token)


def _create_task(loop: asyncio.AbstractEventLoop, job: Any, **options: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(job, loop=loop, **options)
    if (family := _family.get()) is not None:
        family.add(task)
    return task


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancels again and again, since a library's task may catch that and wait for something."""
    for _ in range(_CANCEL_ROUNDS):
        running = [task for task in tasks if task.cancel()]
        if not running:
            return
        await asyncio.wait(running, timeout=0.05)


def discard(task: asyncio.Task[Any] | None) -> None:
    """Gives up a task whose outcome no longer matters, so that asyncio does not log it."""
    if task:
        task.cancel()
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
