import time
from collections.abc import Callable

from stream_app.store.deployment import WorkerReport
from stream_app.store.stores import Stores

_SECONDS = 20.0


def wait_for_workers(stores: Stores, has_applied: Callable[[WorkerReport], bool]) -> list[str]:
    """Returns the live processes that have still not applied a change after a while."""
    deadline = time.monotonic() + _SECONDS
    while True:
        workers = stores.deployments.live_workers()
        behind = [name for name, (_, report) in workers.items() if not has_applied(report)]
        if not behind or time.monotonic() > deadline:
            return behind
        time.sleep(0.1)
