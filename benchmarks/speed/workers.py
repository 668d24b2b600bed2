"""The whole worker beside a conventional one, on real Kafka."""

import asyncio
import random
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice

import numpy as np
from msgspec.structs import replace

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
_PASSERS_BY = 12_000  # more than the cache has slots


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


def _measure_peer(rig: Rig, name: str) -> Work:
    audience = Audience(split(name)[1])
    with conventional(rig, name) as (site, process):
        work_off(site, process, audience.next_of(audience.users[:500]))
        work = work_off(site, process, audience.next_of(audience.users))
        print(f"  conventional: {_rates(work)}", flush=True)
        if name == "ml-1m":
            print(f"  conventional {_paced(site, audience, _LOAD * work.lists / work.seconds)}")
    return work


def _measure_ours(rig: Rig, name: str, theirs: Work, sqlite: bool) -> None:
    later = split(name)[1]
    audience = Audience(later)
    with rig.loaded_site(name, sqlite=sqlite) as site:
        worker = ours(site)

        def lookups() -> np.ndarray:
            counts = (
                worker.metric("streamrec_cache_lookups_total", cache="encoding", result=r)
                for r in ("hit", "miss")
            )
            return np.array(list(counts))

        def report(title: str, events: list) -> None:
            before = lookups()
            backends = [] if sqlite else [pid for (pid,) in site.sql(_SERVER_PROCESSES)]
            database = cpu_seconds(*backends)
            work = work_off(site, worker.process, events)
            hits, misses = lookups() - before
            times = work.lists / work.cpu_seconds * theirs.cpu_seconds / theirs.lists
            server = (cpu_seconds(*backends) - database) / work.lists * 1e6
            print(
                f"  {'SQLite' if sqlite else 'PostgreSQL'}, {title}: {len(events):,} events, "
                f"{_rates(work)}, "
                f"{times:.1f}x; {hits / (hits + misses):.0%} hits; server {server:.0f} us a list",
                flush=True,
            )

        users, chance = audience.users, random.Random(0)
        if name == "ml-1m" and not sqlite:
            report("all cold, in fresh memory", audience.next_of(users[:1000]))
            # A worker that keeps missing has a full cache, and evicts to make room.
            event = audience.next_of(users[:1])[0]
            passing = [replace(event, user_id=f"passing-{n}") for n in range(_PASSERS_BY)]
            work_off(site, worker.process, passing)
            work_off(site, worker.process, audience.next_of(users[:1000]))
            report("all cold", audience.next_of(users[1000:2500]))
            report("half cold", audience.next_of(chance.sample(users[:5000], 5000)))
            mixed = [
                each
                for n in range(1000)
                for each in (users[5000 + n], *(users[(9 * n + k) % 5000] for k in range(9)))
            ]
            report("a tenth cold", audience.next_of(mixed))
        work_off(site, worker.process, audience.next_of(users))
        report("in memory", audience.next_of(users * 8))
        if name == "ml-1m" and not sqlite:
            print(f"  ours {_paced(site, audience, _LOAD * theirs.lists / theirs.seconds)}")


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
        theirs = _measure_peer(rig, name)
        for sqlite in (False, True):
            _measure_ours(rig, name, theirs, sqlite)
        _real_order(rig, name)
