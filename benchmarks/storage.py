"""What the store costs as it grows, in one PostgreSQL.

python -m benchmarks.storage --events 10000000 100000000 --train

Each size has a made-up log of a year, in the order of time, with 100 events a user on average and
ids of 36 characters. It prints wall time, and the CPU time of streamrec and of the server.
"""

import argparse
import os
import re
import subprocess
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from schemas.event import Event
from schemas.event_types import EventType
from schemas.fields import wall_clock_ms
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from stream_app.store.unchecked import Sender
from tests.support.servers import Postgres, free_port, running
from tests.support.site import PROGRAM, Site, new_database

_EVENTS_A_USER, _ITEMS, _EVENTS_IN_A_FILE = 100, 100_000, 1_000_000
_DAY_MS = 86_400_000
_YEAR_MS, _ACTIVE_MS = 365 * _DAY_MS, 60 * _DAY_MS
_BATCH, _BATCHES, _LONG = 500, 10, 10_000
_READ_CAPPED = """
import sys
from engine.training.progress import silent
from stream_app.settings import Settings
from stream_app.store.log_reader import Caps, read_capped_log
from stream_app.store.stores import Stores
stores = Stores(Settings(database_url=sys.argv[1]))
read_capped_log(stores, silent, stores.events.last_arrival(), Caps(events=int(sys.argv[2])))
"""


def _ids(count: int, random: np.random.Generator) -> pl.Series:
    return pl.Series([str(uuid.UUID(bytes=random.bytes(16))) for _ in range(count)])


def write_log(folder: Path, events: int) -> tuple[pl.Series, pl.Series]:
    """Returns the users and the items. A user comes in visits of ten events, over two months."""
    random, start_ms = np.random.default_rng(0), wall_clock_ms() - _YEAR_MS
    users, items = _ids(events // _EVENTS_A_USER, random), _ids(_ITEMS, random)
    folder.mkdir()
    for start in range(0, events, _EVENTS_IN_A_FILE):
        places = np.arange(start, min(events, start + _EVENTS_IN_A_FILE))
        shares = places / events
        lags = np.repeat(random.random(len(places) // 10 + 1), 10)[: len(places)]
        visitors = (places // 10 * 10 / events - lags * _ACTIVE_MS / _YEAR_MS) % 1 * len(users)
        pl.DataFrame(
            {
                "user_id": users.gather(visitors.astype(int)),
                "item_id": items.gather((_ITEMS ** random.random(len(places))).astype(int) - 1),
                "type": np.where(random.random(len(places)) < 0.3, "impression", "click"),
                "timestamp": start_ms + (shares * _YEAR_MS).astype(np.int64),
            }
        ).write_parquet(folder / f"{start:012}.parquet")
    return users, items


class Meter:
    def __init__(self, site: Site, postgres: Postgres) -> None:
        self._site, self._postgres = site, postgres

    def command(self, title: str, *command: object, **settings: object) -> None:
        server, started = self._postgres.cpu_seconds(), time.monotonic()
        environment = self._site.environment(**settings)
        process = subprocess.Popen(list(map(str, command)), env=environment, stdout=subprocess.PIPE)
        peak_kib = 0  # read from outside, since `ru_maxrss` would start from this process's own
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak_kib = int(found[1]) if found else peak_kib
            time.sleep(0.05)
        _, status, usage = ended
        output = process.stdout.read().decode().strip().partition("\n")[0]
        assert not status or title == "status", title  # which finds that no worker runs
        seconds, cpu_seconds = time.monotonic() - started, usage.ru_utime + usage.ru_stime
        print(
            f"  {title}: {seconds:.1f} s; CPU {cpu_seconds:.1f}"
            f" s and {self._postgres.cpu_seconds() - server:.1f} s in the server; "
            f"{peak_kib / 1024:.0f} MiB. {output[-100:]}",
            flush=True,
        )

    def calls(self, title: str, units: int, call: Callable[[int], object], times: int) -> None:
        """The first call is not counted."""
        call(0)
        server, own = self._postgres.cpu_seconds(), time.process_time()
        for number in range(1, times + 1):
            call(number)
        own, server = time.process_time() - own, self._postgres.cpu_seconds() - server
        each = 1e6 / units / times
        print(f"  {title}: CPU {own * each:.0f} us and {server * each:.0f} us in the server")


def _measure_calls(meter: Meter, stores: Stores, users: pl.Series, items: pl.Series) -> None:
    cold, sender = users.shuffle(0).to_list(), Sender("benchmark", "lists", 1, 0)
    item_ids = items.to_list()

    def page(number: int) -> list[str]:
        return [cold[(number * _BATCH + n) % len(cold)] for n in range(_BATCH)]

    def store(number: int, prefix: str | None) -> None:
        now_ms = wall_clock_ms()
        batch = [
            Event(user, item_ids[n], EventType.CLICK, now_ms, prefix and f"{prefix}{number}-{n}")
            for n, user in enumerate(page(number))
        ]
        stores.events.append(batch, sender)
        stores.unchecked.replace(sender, [])

    meter.calls("loading a cold user", _BATCH, lambda n: stores.events.histories(page(n)), _BATCHES)
    meter.calls("storing an event", _BATCH, lambda n: store(n, None), _BATCHES)
    meter.calls("storing one with an id", _BATCH, lambda n: store(n, "id"), _BATCHES)
    for start in range(0, _LONG, 400):
        steps = range(start, start + 400)
        stores.events.append(
            (Event("long", item_ids[n * n % 5000], EventType.CLICK, 10**12 + n) for n in steps),
            sender,
        )
    stores.unchecked.replace(sender, [])
    meter.calls(f"loading {_LONG:,} events", 1, lambda _: stores.events.histories(["long"]), 100)
    meter.calls("trending's events", 1, lambda _: stores.events.latest_interactions(20_000), 5)
    stores.erasures.forget(["long"], tombstones_due=False)


def measure(folder: Path, postgres: Postgres, events: int, cap: int, train: bool) -> None:
    url = new_database(postgres.address, f"events_{events}")
    site = Site(folder, database_url=url, brokers=f"127.0.0.1:{free_port()}")  # no Kafka
    meter, (users, items) = Meter(site, postgres), write_log(folder / "log", events)
    print(f"{events:,} events of {len(users):,} users", flush=True)
    meter.command("import", PROGRAM, "import", folder / "log")
    site.sql("VACUUM ANALYZE")
    sizes = dict(site.sql("SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"))
    large = {name: f"{size / events:.1f}" for name, size in sizes.items() if size > events}
    print(f"  {sum(sizes.values()) / events:.1f} bytes an event with indexes: {large}")

    python = PROGRAM.with_name("python")
    meter.command(f"the trainer's read of {cap:,}", python, "-c", _READ_CAPPED, url, cap)
    if train:
        command = (PROGRAM, "trainer", "--once", "--preset", "quick")
        meter.command("a trainer run", *command, trainer__max_events=cap)
    _measure_calls(meter, Stores(Settings(**site.settings)), users, items)
    meter.command("user forget", PROGRAM, "user", "forget", users[0])
    for title in ("expire a day's impressions", "expire again"):
        meter.command(title, PROGRAM, "expire", retention__impression="364d")
    meter.command("status", PROGRAM, "status")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--cap", type=int, default=500_000, help="the trainer's max_events")
    parser.add_argument("--train", action="store_true", help="also time a whole trainer run")
    flags = parser.parse_args()
    for events in flags.events:
        with TemporaryDirectory() as folder, running(Postgres) as postgres:
            measure(Path(folder), postgres, events, flags.cap, flags.train)


if __name__ == "__main__":
    main()
