"""Swaps under load, memory under a stream of new users, and one user's flood."""

import threading
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed.rig import PINNED, Rig, bundle_folder, register, split
from benchmarks.speed.scoring import microseconds, recommender_for
from benchmarks.speed.traffic import Audience, latencies, partition_of, send
from engine.history.history import History
from engine.runtime.bundle import Bundle
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.operations.rollout import Rollout
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from tests.support.models import histories_of
from tests.support.servers import wait_until
from tests.support.site import PROGRAM, Worker

_SWAPS, _SWAP_EVERY, _STEADY_SECONDS = 20, 5, 15
_RATE, _ACTIVE_USERS = 200, 1000


def _megabytes(worker: Worker) -> float:
    return worker.metric("process_resident_memory_bytes") / 2**20


def swaps(rig: Rig) -> None:
    """Two workers, between a model of 4 layers and one of 2 with fewer items."""
    audience = Audience(split("ml-1m")[1])
    users, windows, memory = audience.users[:_ACTIVE_USERS], [], []
    with rig.loaded_site("ml-1m", partitions=6) as site:
        register(site, bundle_folder("ml-1m", layers=2, share=0.1))
        workers = [site.start_worker() for _ in range(2)]
        rollout = Rollout(Stores(Settings(**site.settings)))
        wait_until(lambda: all(w.metric("streamrec_partitions") == 3 for w in workers), "the group")
        latencies(site, audience.next_of(users), 1000)

        def swap_often() -> None:
            time.sleep(_STEADY_SECONDS)
            for swap in range(_SWAPS):
                started = time.monotonic()
                rollout.promote(2 - swap % 2)
                windows.append((started, time.monotonic()))
                time.sleep(max(0, started + _SWAP_EVERY - time.monotonic()))
                memory.append(round(max(map(_megabytes, workers))))

        (operator := threading.Thread(target=swap_often)).start()
        events = audience.next_of(
            islice(cycle(users), _RATE * (_STEADY_SECONDS + _SWAPS * _SWAP_EVERY))
        )
        due, seconds = np.array(latencies(site, events, _RATE)).T
        operator.join()
    around = np.any([(due >= start) & (due <= end + 1) for start, end in windows], 0)
    steady, swapping = (
        np.percentile(seconds[own], 99) * 1000 for own in (due < windows[0][0], around)
    )
    print(f"  p99: {steady:.1f} ms steady, {swapping:.1f} ms from a promotion to a second after it")
    print(
        f"  the slowest switch of both workers: {max(end - start for start, end in windows):.1f} s"
    )
    print(f"  a worker's MiB after each swap: {memory}")


def memory(rig: Rig, users: int = 1_000_000) -> None:
    items, budget = split("ml-1m")[1].events["item_id"], Settings()
    with rig.site() as site:
        site.run("model", "promote", register(site, bundle_folder("ml-1m")))
        worker, sizes = site.start_worker(), []
        idle = _megabytes(worker)
        for start in range(0, users, users // 10):
            tenth = range(start, start + users // 10)
            send(
                site,
                (
                    Event(f"user-{n}", items[n % len(items)], EventType.CLICK, 10**12 + n)
                    for n in tenth
                ),
            )
            wait_until(
                lambda end=tenth.stop: worker.metric("streamrec_lists_total") >= end,
                "the lists",
                900,
            )
            sizes.append(round(_megabytes(worker)))
        print(
            f"  {idle:.0f} MiB with the model alone, "
            f"and a budget of {budget.history_cache_mb + budget.encoding_cache_mb:.0f}"
        )
        print(f"  MiB after each tenth of {users:,} users: {sizes}")
        for table in ("events", "users"):
            ((size,),) = site.sql(f"SELECT pg_total_relation_size('{table}')")
            print(f"  {table}: {size / users:.0f} bytes a row, with its indexes")


def capacity(rig: Rig, copies: int = 17) -> None:
    """Whether the default budget holds 100,000 users with MovieLens-1M's histories."""
    earlier, settings = split("ml-1m")[0], Settings()
    originals = histories_of(earlier.iter_events(), earlier.users).values()
    recommender = recommender_for(Bundle.load(bundle_folder("ml-1m")))
    before, cache = _own_megabytes(), recommender.model.cache
    histories = [
        History(f"{each.user_id}-{n}", each.item_ids, each.events(), dict(each.attributes))
        for n in range(copies)
        for each in originals
    ][:100_000]
    for _ in range(2):
        cache.hits = 0
        microseconds(lambda own: recommender.recommend(own, 20), histories, ["1"], rounds=1)
    counted = sum(each.nbytes for each in histories) / 2**20
    print(
        f"  histories count as {counted:.0f} of {settings.history_cache_mb:.0f} MiB; "
        f"{cache.hits / len(histories):.1%} of the states are found; "
        f"the process grew by {_own_megabytes() - before:.0f} MiB"
    )


def _own_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


def start_up(rig: Rig) -> None:
    """From starting a worker to its readiness, with an empty home and cache as in a new pod."""
    with rig.loaded_site("ml-1m") as site:
        for title, processor in (
            ("as installed", []),
            ("with no compiled loops", ["NUMBA_CPU_NAME=x86-64-v2"]),
        ):
            with TemporaryDirectory() as empty:
                command = (
                    *PINNED,
                    "env",
                    f"NUMBA_CACHE_DIR={empty}",
                    *processor,
                    PROGRAM,
                    "worker",
                )
                started = time.monotonic()
                worker = site.start_worker(command=command)
                print(f"  {title}: ready in {time.monotonic() - started:.1f} s", flush=True)
                worker.stop()


def flood(rig: Rig, events: int = 1_000_000) -> None:
    """One user's million events are waiting in one partition, while others go on in the rest."""
    audience, items = Audience(split("ml-1m")[1]), split("ml-1m")[1].events["item_id"].to_list()
    with rig.loaded_site("ml-1m", partitions=6) as site:
        worker = site.start_worker()
        wait_until(lambda: worker.metric("streamrec_partitions"), "the partitions")
        assert worker.stop() == 0
        send(
            site,
            (
                Event("bot", items[n % len(items)], EventType.CLICK, 10**12 + n)
                for n in range(events)
            ),
        )
        worker, started = site.start_worker(), time.monotonic()
        apart = [user for user in audience.users if partition_of(user, 6) != partition_of("bot", 6)]
        seconds = [each for _, each in latencies(site, audience.next_of(apart[:1000]), 50)]
        stored = worker.metric("streamrec_events_total") - len(seconds)
        print(
            f"  others: p50 {np.median(seconds):.2f} s, worst {max(seconds):.2f} s, "
            f"while {stored:,.0f} of the flood were stored"
        )
        wait_until(
            lambda: site.sql("SELECT sequence FROM users WHERE user_id = 'bot'") == [(events,)],
            "the flood",
            900,
        )
        print(
            f"  all were stored after {time.monotonic() - started:.0f} s, "
            f"in {_megabytes(worker):.0f} MiB"
        )
