"""What the speed benchmarks share: cores, peers' environments, sites and trained models."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks import data
from engine.config import configure
from engine.log import Log
from engine.runtime.bundle import MANIFEST, Bundle, read_manifest
from engine.training.progress import silent
from schemas.catalogue import User
from schemas.event_types import EventType
from stream_app.settings import Settings
from stream_app.store.registry import Origin
from stream_app.store.stores import Stores
from stream_app.trainer.training import train_bundle
from tests.support.servers import Kafka, Postgres, running
from tests.support.site import Site, new_database

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "streamrec-bench"
ALL_CORES = os.sched_getaffinity(0)
MEASURED_CORE = min(ALL_CORES)
PINNED = ("taskset", "-c", str(MEASURED_CORE))
HELD_OUT = 10  # events of each streamed user
_PEERS = {
    "compiled_sasrec": ["replay-rec[torch]==0.22.*", "openvino", "onnx", "aiokafka", "msgspec"],
    "rectools_sasrec": ["rectools[torch]"],
}
# Speed does not depend on how well the model is trained.
BRIEFLY = {"training.max_epochs": 1, "ranker.max_epochs": 1}


@contextmanager
def on_cores(cores: set[int]) -> Iterator[None]:
    """For this thread and the processes that it starts."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def aside():
    return on_cores(ALL_CORES - {MEASURED_CORE} or ALL_CORES)


def cpu_seconds(*pids: int) -> float:
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(own[11]) + int(own[12]) for own in fields) / os.sysconf("SC_CLK_TCK")


def peer(name: str) -> list[object]:
    """The command of a peer's script, in an environment that is made on first use."""
    folder, uv = CACHE / name, Path(sys.executable).with_name("uv")
    python = folder / "bin/python"
    if not (folder / "complete").exists():
        for step in (
            ["venv", "--clear", "--python", sys.executable, folder],
            ["pip", "install", "--compile-bytecode", "--python", python, *_PEERS[name]],
            ["pip", "uninstall", "--python", python, "openvino-telemetry"],
        ):
            subprocess.run([uv, "--quiet", *step], check=True)
        (folder / "complete").touch()
    return [*PINNED, python, "-W", "ignore", Path(__file__).parents[1] / "peers" / f"{name}.py"]


def histories_file(log: Log, path: Path) -> Path:
    taken = log.events.filter(pl.col("type") != EventType.IMPRESSION)
    by_user = taken.group_by("user_id", maintain_order=True).agg("item_id")
    path.write_text(json.dumps(dict(by_user.iter_rows())))
    return path


def write_parquet(log: Log, path: Path) -> Path:
    labels = {int(kind): kind.label for kind in EventType}
    log.events.with_columns(pl.col("type").replace_strict(labels)).write_parquet(path)
    return path


@cache
def split(name: str, copies: int = 1) -> tuple[Log, Log]:
    """The later part is the last events of 6,040 users who have enough, in their real order.

    With several copies, each user is there so many times under other ids.
    """
    if copies > 1:
        earlier, later = (_copied(part, copies) for part in split(name))
        return earlier, later
    log, publishes = data.timed(name), pl.col("type") != EventType.IMPRESSION
    events = log.events.sort("timestamp", maintain_order=True)
    ago, total = publishes.cum_sum(reverse=True).over("user_id"), publishes.sum().over("user_id")
    users = events.filter(total >= 2 * HELD_OUT)["user_id"].unique().sort()[:6040]
    later = pl.col("user_id").is_in(users.implode()) & (ago <= HELD_OUT)
    return Log(events.filter(~later), log.items, log.users), Log(events.filter(later))


def _copied(log: Log, copies: int) -> Log:
    renamed = [log.events.with_columns(pl.col("user_id") + f"-{n}") for n in range(copies)]
    users = [
        User(f"{each.user_id}-{n}", each.attributes) for each in log.users for n in range(copies)
    ]
    return Log(pl.concat(renamed).sort("timestamp", maintain_order=True), log.items, users)


def cached_bundle(name: str, write: Callable[[Path], object]) -> Path:
    """Kept between runs. Delete the cache's `bundles` after a change to the model."""
    folder = CACHE / "bundles" / name
    if not (folder / MANIFEST).exists():
        with on_cores(ALL_CORES):
            write(folder)
    return folder


def bundle_folder(name: str, layers: int = 4, share: float = 1) -> Path:
    def write(folder: Path) -> Bundle:
        log, config = split(name)[0], configure("quick", BRIEFLY | {"model.layers": layers})
        part = log if share == 1 else Log(log.events[: int(share * len(log.events))])
        return train_bundle(part, config, folder, silent)

    return cached_bundle(f"{name}-{layers}-{share}", write)


def register(site: Site, folder: Path) -> int:
    stores = Stores(Settings(**site.settings), create=True)
    version = stores.bundles.add(
        folder, read_manifest((folder / MANIFEST).read_bytes()), Origin("bench")
    )
    stores.database.engine.dispose()
    return version


def settle(site: Site) -> None:
    """So that PostgreSQL's upkeep after a load does not fall into a measurement."""
    for statement in ("VACUUM ANALYZE", "CHECKPOINT") if "database_url" in site.settings else ():
        site.sql(statement)


class Rig:
    """Kafka and PostgreSQL start when first needed, off the measured core."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.scratch = Path(stack.enter_context(TemporaryDirectory()))

    @cached_property
    def brokers(self) -> str:
        with aside():
            return self._stack.enter_context(running(Kafka)).address

    @cached_property
    def postgres(self) -> str:
        with aside():
            return self._stack.enter_context(running(Postgres)).address

    @contextmanager
    def site(self, sqlite: bool = False, kafka: bool = True, **settings: object) -> Iterator[Site]:
        name = f"bench_{secrets.token_hex(4)}"
        settings |= {} if sqlite else {"database_url": new_database(self.postgres, name)}
        settings |= {"brokers": self.brokers, "namespace": name} if kafka else {}
        # A backlog is read a partition at a time, so with more, users would repeat in a batch.
        settings.setdefault("partitions", 1)
        with TemporaryDirectory(dir=self.scratch) as folder:
            site = Site(Path(folder), **settings)
            try:
                yield site
            finally:
                site.close()

    @contextmanager
    def loaded_site(self, name: str, copies: int = 1, **settings: object) -> Iterator[Site]:
        """With a log's earlier part, its catalogue, and a model of 4 layers."""
        with self.site(**settings) as site:
            with on_cores(ALL_CORES):
                earlier = split(name, copies)[0]
                site.run("import", write_parquet(earlier, site.folder / "earlier.parquet"))
                stores = Stores(Settings(**site.settings))
                stores.catalogue.upsert_items(earlier.items)
                stores.catalogue.upsert_users(earlier.users)
                stores.database.engine.dispose()
                site.run("model", "promote", register(site, bundle_folder(name)))
            settle(site)
            yield site
