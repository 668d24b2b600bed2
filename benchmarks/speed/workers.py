"""The whole worker beside a conventional one, on real Kafka."""

import asyncio
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice

import numpy as np

from benchmarks.speed.rig import PINNED, Rig, aside, cpu_seconds, histories_file, peer, split
from benchmarks.speed.traffic import Audience, Work, latencies, work_off
from stream_app.kafka.topics import require_topics
from stream_app.settings import Settings
from tests.support.servers import wait_until
from tests.support.site import PROGRAM, Site, Worker

_LOAD = 0.7  # of the conventional worker's top rate
_LATENCY_SECONDS = 20
_SERVER_PROCESSES = """
    SELECT pid FROM pg_stat_activity
    WHERE pid != pg_backend_pid() AND backend_type != 'autovacuum worker'
"""
_PEER_BATCH = 16
_LONE_EVENTS, _LONE_RATE = 1000, 100


@contextmanager
def conventional(rig: Rig, name: str) -> Iterator[tuple[Site, subprocess.Popen]]:
    with rig.site(sqlite=True) as site:
        asyncio.run(require_topics(Settings(**site.settings), []))
        flags = {"batch": _PEER_BATCH} | {
            each: site.settings[each] for each in ("brokers", "namespace")
        }
        histories = histories_file(split(name)[0], site.folder / "histories.json")
        command = [*peer("compiled_sasrec"), histories, *(f"--{k}={v}" for k, v in flags.items())]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline() == b"ready\n"
                yield site, process
            finally:
                process.kill()


def ours(site: Site, **settings: object) -> Worker:
    worker = site.start_worker(command=(*PINNED, PROGRAM, "worker"), **settings)
    wait_until(lambda: worker.metric("streamrec_partitions"), "the partitions")
    return worker


def _percentiles(measured: list[tuple[float, float]]) -> str:
    median, tail = np.percentile([seconds for _, seconds in measured], [50, 99]) * 1000
    return f"p50 {median:.1f} ms, p99 {tail:.1f} ms"


def _rates(work: Work) -> str:
    per_cpu, per_second = work.lists / work.cpu_seconds, work.lists / work.seconds
    return f"{work.lists:,} lists, {per_cpu:,.0f} a CPU second, {per_second:,.0f} a second"


def _paced(site: Site, audience: Audience, rate: float) -> str:
    events = audience.next_of(islice(cycle(audience.users), int(rate * _LATENCY_SECONDS)))
    return f"at {rate:,.0f} events a second: {_percentiles(latencies(site, events, rate))}"


def _measure_peer(rig: Rig, name: str, paced: bool = False) -> Work:
    audience = Audience(split(name)[1])
    with conventional(rig, name) as (site, process):
        work_off(site, process, audience.next_of(audience.users[:500]))
        work = work_off(site, process, audience.next_of(audience.users * 2))
        print(f"  conventional: {_rates(work)}", flush=True)
        if paced:
            print(f"  conventional {_paced(site, audience, _LOAD * work.lists / work.seconds)}")
    return work


def _report(site: Site, worker: Worker, title: str, events: list, theirs: Work) -> None:
    def lookups() -> np.ndarray:
        name = "streamrec_cache_lookups_total"
        return np.array([worker.metric(name, cache="history", result=r) for r in ("hit", "miss")])

    has_server = "database_url" in site.settings
    backends = [pid for (pid,) in site.sql(_SERVER_PROCESSES)] if has_server else []
    before, database = lookups(), cpu_seconds(*backends)
    work = work_off(site, worker.process, events)
    hits, misses = lookups() - before
    times = work.lists / work.cpu_seconds * theirs.cpu_seconds / theirs.lists
    server = (cpu_seconds(*backends) - database) / work.lists * 1e6
    print(
        f"  {'PostgreSQL' if has_server else 'SQLite'}, {title}: {_rates(work)}, {times:.1f}x; "
        f"{hits / (hits + misses):.0%} in memory; server {server:.0f} us a list",
        flush=True,
    )


def _taking_turns(site: Site, worker: Worker, audience: Audience, theirs: Work) -> None:
    users = audience.users
    first, rounds = f"{len(users):,} users, each for the first time", 1 + 48_000 // len(users)
    _report(site, worker, first, audience.next_of(users), theirs)
    _report(site, worker, f"{len(users):,} users", audience.next_of(users * rounds), theirs)


def _lone_events(site: Site, worker: Worker, audience: Audience) -> None:
    """Events that come so rarely that each is a batch. What an idle worker spends is left out."""
    seconds, started = _LONE_EVENTS / _LONE_RATE, cpu_seconds(worker.process.pid)
    time.sleep(seconds)
    idle = cpu_seconds(worker.process.pid) - started
    measured = latencies(site, audience.next_of(audience.users[:_LONE_EVENTS]), _LONE_RATE)
    busy = cpu_seconds(worker.process.pid) - started - idle
    print(
        f"  a batch of one: {(busy - idle) / _LONE_EVENTS * 1e6:.0f} us of the worker's CPU, "
        f"{_percentiles(measured)}; idle, {idle / seconds:.1%} of a core",
        flush=True,
    )


def _measure_ours(rig: Rig, name: str, theirs: Work, sqlite: bool) -> None:
    audience = Audience(split(name)[1])
    with rig.loaded_site(name, sqlite=sqlite) as site:
        _taking_turns(site, worker := ours(site), audience, theirs)
        if name == "ml-1m" and not sqlite:
            print(f"  ours {_paced(site, audience, _LOAD * theirs.lists / theirs.seconds)}")
            _lone_events(site, worker, audience)


def _real_order(rig: Rig, name: str) -> None:
    """From a cold start. A backlog merges each user's burst of events into one list."""
    events = list(split(name)[1].iter_events())
    with rig.loaded_site(name) as site:
        work = work_off(site, ours(site).process, events)
    with conventional(rig, name) as (site, process):
        theirs = work_off(site, process, events)
    for who, own in (("ours", work), ("conventional", theirs)):
        print(
            f"  real order, {who}: {len(events) / own.cpu_seconds:,.0f} events a CPU second; "
            f"{_rates(own)}",
            flush=True,
        )


def workers(rig: Rig, name: str) -> None:
    with aside():
        theirs = _measure_peer(rig, name, paced=name == "ml-1m")
        for sqlite in (False, True):
            _measure_ours(rig, name, theirs, sqlite)
        _real_order(rig, name)


def many_users(rig: Rig, copies: int = 5, runs: int = 3) -> None:
    """Five copies of MovieLens-1M's users. Each run has the peer and a new worker of ours."""
    audience = Audience(split("ml-1m", copies)[1])
    with aside(), rig.loaded_site("ml-1m", copies) as site:
        for _ in range(runs):
            theirs = _measure_peer(rig, "ml-1m")
            _taking_turns(site, worker := ours(site), audience, theirs)
            worker.stop()
