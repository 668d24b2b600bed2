"""Load, faults, and then the verifier.

python -m tests.chaos.run --faults 300 --events 1000000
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
from itertools import product
from pathlib import Path
from statistics import median

from confluent_kafka.admin import NewTopic

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from tests.chaos.faults import RECOVERY_SECONDS, SECOND_TOPIC, SESSION_TIMEOUT_MS, Faults
from tests.chaos.load import Load
from tests.chaos.outages import OF_KAFKA, OF_THE_DATABASE
from tests.chaos.verifier import verify
from tests.support.citus import Citus
from tests.support.servers import Kafka, Postgres, free_port, running, wait_until
from tests.support.site import Site, new_database
from tests.support.trained import Trained

# These need Kafka and the database, or a worker that gets as far as a batch.
ALONE = """
    swap pack import_file add_partitions recreate_topic wake_publish_and_die
    kill_between_steps kill_between_steps kill_between_steps kill_between_steps kill_between_steps
""".split()
OF_A_WORKER = ("worker_paused", "kill", "restart")


def _new_database(server, name):
    is_cluster = isinstance(server, Citus)
    return server.new_database(name) if is_cluster else new_database(server.address, name)


@contextmanager
def installation(folder, kafka, postgres, trained, users, seed, outage_seconds=(1, 2)):
    name = f"chaos_{secrets.token_hex(4)}"
    site = Site(
        folder,
        brokers=f"{kafka.address},127.0.0.1:{free_port()}",
        database_url=_new_database(postgres, name),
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
        faults = Faults(
            site, kafka, postgres, load := Load(site, users, seed), seed, outage_seconds
        )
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
    wait_until(
        lambda: not faults.lag("worker", "events", SECOND_TOPIC), "the workers to catch up", 1800
    )
    wait_until(lambda: not faults.lag("catalogue", "items"), "the items")
    unchecked = "SELECT 1 FROM unchecked_lists WHERE user_ids IS NOT NULL"
    wait_until(lambda: not site.sql(unchecked), "the last lists to be checked")
    while faults.workers:
        faults.leave()
    where = (site.settings[name] for name in ("database_url", "brokers", "namespace"))
    broken, compared = verify(load.ledger, *where, site.json("recommend", "--all"))
    if slow := [each for each in faults.recoveries if each[0] > RECOVERY_SECONDS]:
        broken["a worker took too long to consume again"] = slow
    return broken, compared


def schedule(count, seed):
    """Returns so many faults. Each round has every pair in some order, and each other fault."""
    chance, planned = random.Random(seed), [("expire_offsets",)]
    while sum(map(len, planned)) < count:
        pairs = [tuple(chance.sample(each, 2)) for each in product(OF_KAFKA, OF_THE_DATABASE)]
        pairs += product(OF_KAFKA + OF_THE_DATABASE, OF_A_WORKER)
        alone = [(name,) for name in 2 * ALONE + [*OF_KAFKA, *OF_THE_DATABASE, *OF_A_WORKER]]
        one_round = chance.sample(pairs + alone, len(pairs + alone))
        third = len(one_round) // 3  # of which one has three workers
        one_round[third : 2 * third] = [("join",), *one_round[third : 2 * third], ("leave",)]
        planned += one_round
    while sum(map(len, planned[:-1])) >= count:
        planned.pop()
    return planned


def _soak(faults, minutes):
    started = time.monotonic()
    for minute in range(1, minutes + 1):
        faults.apply(("swap",))
        time.sleep(max(0, started + 60 * minute - time.monotonic()))
        sizes = [
            round(each.metric("process_resident_memory_bytes") / 2**20) for each in faults.workers
        ]
        print(f"minute {minute}: {sizes} MiB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("faults", 300), ("events", 1_000_000), ("soak", 0), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    flags, started = parser.parse_args(), time.monotonic()
    with (
        tempfile.TemporaryDirectory() as name,
        running(Kafka) as kafka,
        running(Postgres) as postgres,
    ):
        trained = Trained(Path(name))
        setting = (Path(name), kafka, postgres, trained, 20_000, flags.seed, (1, 20))
        with installation(*setting) as (faults, load):

            def disturb():
                for names in schedule(flags.faults, flags.seed):
                    faults.apply(names)
                    print(f"{' + '.join(names)}: {faults.recoveries[-1][0]:.1f} s", flush=True)

            if flags.soak:
                broken, compared = under_load(faults, load, 300, lambda: _soak(faults, flags.soak))
            else:
                broken, compared = under_load(faults, load, 400, disturb, flags.events)
    ledger = load.ledger
    print(
        f"{len(ledger.streamed):,} events, {len(ledger.invalid):,} invalid records, "
        f"{time.monotonic() - started:.0f} s"
    )
    print(f"{faults.done.total()} faults: {dict(faults.done)}")
    seconds = [each for each, _ in faults.recoveries]
    print(
        f"Consuming again after {median(seconds):.1f} s at the median, {max(seconds):.1f} at most"
    )
    print(f"Lists compared with recommend: {compared:,}")
    print(
        "Broken rules:", {rule: (len(cases), cases[:3]) for rule, cases in broken.items()} or "none"
    )
    raise SystemExit(bool(broken))


if __name__ == "__main__":
    main()
