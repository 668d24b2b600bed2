import time
from collections.abc import Callable

from schemas.errors import StreamrecError
from stream_app.serving import load_model
from stream_app.settings import Settings
from stream_app.store.stores import Stores

_POLL_SECONDS = 0.1


def promote(
    settings: Settings,
    stores: Stores,
    version: int,
    timeout_seconds: float,
    on_switch: Callable[[str], None],
) -> None:
    """Returns when every live worker serves the version. On any failure the old one stays."""
    registry = stores.registry
    load_model(settings, stores, version)  # with no worker alive, nothing else would check it
    registry.want(version)
    deadline = time.monotonic() + timeout_seconds
    switched: set[str] = set()
    while True:
        registry.settle()
        state, workers = registry.deployment(), registry.live_workers()
        if state.wanted != version:
            cause = state.refusal or "another version was promoted meanwhile"
            raise StreamrecError(f"version {version} was not promoted: {cause}")
        for name in sorted(workers.keys() - switched):
            if workers[name] == version:
                switched.add(name)
                on_switch(name)
        behind = workers.keys() - switched
        if state.active == version and not behind:
            return
        if time.monotonic() > deadline:
            cause = f"{', '.join(sorted(behind))} did not switch within {timeout_seconds:g} s"
            registry.refuse(version, cause)
            raise StreamrecError(f"version {version} was not promoted: {cause}")
        time.sleep(_POLL_SECONDS)
