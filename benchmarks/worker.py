"""The figures of docs/speed.md: `python -m benchmarks.worker [ml-1m] [kuairand]`.

Starts Kafka and PostgreSQL on loopback, trains on a log's earlier part, puts the rest in the
topic, and times `streamrec worker` as it works the backlog off. Linux only.
"""

import os
import secrets
import signal
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks import data
from engine.log import Log
from schemas.event import EventType
from tests.support.models import write_events
from tests.support.servers import kafka_server, postgres_server, wait_until
from tests.support.site import Site, new_database

# Speed does not depend on how well the model is trained.
_TRAIN = "--set=model.layers=4 --set=training.max_epochs=1 --set=ranker.max_epochs=1 --preset=quick"
_EVENTS_PER_USER = 10


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _split(log: Log) -> tuple[Log, Log]:
    """The stream is the last events of users who have enough, one of each user in turn, so that
    none are merged into one list."""
    publishes = pl.col("type") != EventType.IMPRESSION
    events = log.events.sort("timestamp", maintain_order=True).with_columns(
        ago=publishes.cum_sum(reverse=True).over("user_id"), total=publishes.sum().over("user_id")
    )
    users = events.filter(pl.col("total") >= 2 * _EVENTS_PER_USER)["user_id"].unique().sort()[:6040]
    streamed = pl.col("user_id").is_in(users.implode()) & (pl.col("ago") <= _EVENTS_PER_USER)
    later = events.filter(streamed, publishes).sort("ago", "user_id", descending=True)
    return Log(events.filter(~streamed).drop("ago", "total")), Log(later.drop("ago", "total"))


def _timed(site: Site, *arguments: object) -> float:
    started = time.monotonic()
    site.run(*arguments)
    return time.monotonic() - started


def _work_off(site: Site, name: str, events: Log) -> None:
    """The worker is paused while the events are sent, so that the sender does not compete."""
    worker = site.workers[-1]

    def counters() -> list[float]:
        lookups = (
            worker.metric("streamrec_cache_lookups_total", cache="encoding", result=r)
            for r in ("hit", "miss")
        )
        return [worker.metric("streamrec_lists_total"), _cpu_seconds(worker.process.pid), *lookups]

    before = counters()
    lines = (
        write_events(site.folder / "stream.jsonl", events.iter_events()).read_bytes().splitlines()
    )
    worker.process.send_signal(signal.SIGSTOP)
    site.produce("events", lines)
    worker.process.send_signal(signal.SIGCONT)
    started = time.monotonic()
    wait_until(
        lambda: worker.metric("streamrec_lists_total") >= before[0] + len(lines), "the lists"
    )
    wall = time.monotonic() - started
    lists, cpu, hits, misses = (after - was for after, was in zip(counters(), before, strict=True))
    print(
        f"  {name}: {len(events.events):,} events, {lists:,.0f} lists, "
        f"{hits / (hits + misses):.0%} cache hits; {lists / wall:,.0f} lists/s, "
        f"{lists / cpu:,.0f} per second of the worker's CPU",
        flush=True,
    )


def measure(name: str, site: Site) -> None:
    earlier, later = _split(data.timed(name))
    earlier.events.with_columns(
        pl.col("type").replace_strict({int(t): t.label for t in EventType})
    ).write_parquet(site.folder / "earlier.parquet")
    print(
        f"  import: {len(earlier.events) / _timed(site, 'import', 'earlier.parquet'):,.0f} events/s"
    )
    site.run("import", data.FOLDER.resolve() / name / "items.parquet", "--kind=items")
    site.run("train", "--promote", *_TRAIN.split())
    started = time.monotonic()
    site.start_worker()
    print(f"  worker ready after {time.monotonic() - started:.1f} s")
    wait_until(lambda: site.workers[-1].metric("streamrec_partitions"), "the partitions")
    first_round = len(later.events) // _EVENTS_PER_USER
    _work_off(site, "users not in memory", Log(later.events[:first_round]))
    _work_off(site, "users in memory", Log(later.events[first_round:]))


def main() -> None:
    with kafka_server() as brokers, postgres_server() as server:
        for name in sys.argv[1:] or ["ml-1m", "kuairand"]:
            print(name, flush=True)
            with TemporaryDirectory() as folder:
                unique = f"bench_{secrets.token_hex(4)}"
                site = Site(
                    Path(folder),
                    brokers=brokers,
                    database_url=new_database(server, unique),
                    namespace=unique,
                    partitions=1,
                )
                try:
                    measure(name, site)
                finally:
                    site.close()


if __name__ == "__main__":
    main()
