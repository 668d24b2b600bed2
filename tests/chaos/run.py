"""Load, faults, and then the verifier.

python -m tests.chaos.run --kills 100 --events 1000000
python -m tests.chaos.run --soak 30
"""

import argparse
import random
import secrets
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka.admin import NewTopic

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from tests.chaos.faults import SECOND_TOPIC, SESSION_TIMEOUT_MS, Faults
from tests.chaos.load import Load
from tests.chaos.verifier import verify
from tests.support.servers import Kafka, Postgres, running, wait_until
from tests.support.site import Site, new_database
from tests.support.trained import Trained

EVERY_OTHER_FAULT = """
    expire_offsets swap pause import_file restart_database join add_partitions restart_broker leave
    refuse_publishes recreate_topic
""".split()


@contextmanager
def installation(folder, kafka, postgres, trained, users, seed):
    name = f"chaos_{secrets.token_hex(4)}"
    site = Site(
        folder,
        brokers=kafka.address,
        database_url=new_database(postgres.address, name),
        namespace=name,
        partitions=4,
        diversity=0,
    )
    trained.install(site, with_events=False).bundles.add(*trained.other_version())
    site.settings |= {
        "events_topics": f"{site.topic('events')},{site.topic(SECOND_TOPIC)}",
        "kafka__session_timeout_ms": SESSION_TIMEOUT_MS,
    }
    site.settings |= {"history_cache_mb": 8, "encoding_cache_mb": 16}
    site.admin.create_topics([NewTopic(site.topic(SECOND_TOPIC), 1)])[
        site.topic(SECOND_TOPIC)
    ].result()
    try:
        faults = Faults(site, kafka, postgres, load := Load(site, users, seed), seed)
        for _ in range(2):
            faults.join()
        for worker in faults.workers:
            worker.wait_ready()
        yield faults, load
    finally:
        site.close()


def under_load(faults, load, rate, disturb, events=0):
    """The verifier's faults, and how many lists it compared."""
    site, finished = faults.site, threading.Event()
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(load.run, rate, lambda: not finished.is_set())
        try:
            disturb()
            wait_until(
                lambda: len(load.ledger.streamed) >= events or sending.done(), "the events", 3600
            )
        finally:
            finished.set()
        sending.result()
    for topic in ("events", "items"):  # so that no partition ends in a transaction's marker
        load.close_partitions(topic)
    wait_until(
        lambda: not faults.lag("worker", "events", SECOND_TOPIC), "the workers to catch up", 1800
    )
    wait_until(lambda: not faults.lag("catalogue", "items"), "the items")
    while faults.workers:
        faults.leave()
    where = (site.settings[name] for name in ("database_url", "brokers", "namespace"))
    return verify(load.ledger, *where, site.json("recommend", "--all"))


def schedule(kills, rounds, seed):
    """Kills are spread among the other faults."""
    others, chance = EVERY_OTHER_FAULT + EVERY_OTHER_FAULT[1:] * (rounds - 1), random.Random(seed)
    for kill in range(kills):
        others.insert(
            chance.randint(1, len(others)),
            "kill" if kill % 6 == 5 or kill % 12 > 6 else "kill_between_steps",
        )
    return others


def _soak(faults, minutes):
    started = time.monotonic()
    for minute in range(1, minutes + 1):
        faults.apply("swap")
        time.sleep(max(0, started + 60 * minute - time.monotonic()))
        sizes = [
            round(each.metric("process_resident_memory_bytes") / 2**20) for each in faults.workers
        ]
        print(f"minute {minute}: {sizes} MiB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("kills", 100), ("events", 1_000_000), ("soak", 0), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    flags, started = parser.parse_args(), time.monotonic()
    with (
        tempfile.TemporaryDirectory() as name,
        running(Kafka) as kafka,
        running(Postgres) as postgres,
    ):
        trained = Trained(Path(name))
        with installation(Path(name), kafka, postgres, trained, 20_000, flags.seed) as (
            faults,
            load,
        ):
            if flags.soak:
                broken, compared = under_load(faults, load, 300, lambda: _soak(faults, flags.soak))
            else:
                names = schedule(flags.kills, 3, flags.seed)
                broken, compared = under_load(
                    faults, load, 1200, lambda: list(map(faults.apply, names)), flags.events
                )
    ledger = load.ledger
    print(
        f"{len(ledger.streamed):,} events, {len(ledger.invalid):,} invalid records, "
        f"{time.monotonic() - started:.0f} s"
    )
    print(f"Faults: {dict(faults.done)}\nLists compared with recommend: {compared:,}")
    print(
        "Broken rules:", {rule: (len(cases), cases[:3]) for rule, cases in broken.items()} or "none"
    )
    raise SystemExit(bool(broken))


if __name__ == "__main__":
    main()
