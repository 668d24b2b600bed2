"""All that is done to a running installation. Each fault leaves it able to recover."""

import contextlib
import random
import signal
import sys
import time
from collections import Counter
from itertools import cycle
from unittest import mock

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

from stream_app.settings import Settings
from stream_app.store import packing
from stream_app.store.stores import Stores
from tests.chaos import faulty_worker
from tests.chaos.outages import Outages
from tests.support.servers import wait_until

SESSION_TIMEOUT_MS = 3000
SECOND_TOPIC = "more-events"
RECOVERY_SECONDS = 30


def _assert_killed(worker, seconds):
    status = worker.process.wait(seconds)
    assert status == -signal.SIGKILL, f"exit status {status} after {worker.log[-3000:]}"


class Faults:
    def __init__(self, site, kafka, postgres, load, seed, outage_seconds):
        self.site, self._load, self._outage_seconds = site, load, outage_seconds
        self._chance, self._moments = random.Random(seed), cycle(faulty_worker.MOMENTS)
        self.workers, self.done, self.recoveries = [], Counter(), []
        self._postgres = postgres
        self._outages = Outages(site, kafka, postgres, self.workers)

    def apply(self, names):
        """Applies one fault, or two that overlap, and times the workers' recovery.

        Of two outages, the first to begin is the first to end.
        """
        outages = [name for name in names if hasattr(self._outages, name)]
        with contextlib.ExitStack() as all_outages:
            stacks = [all_outages.enter_context(contextlib.ExitStack()) for _ in outages]
            for name, stack in zip(outages, stacks, strict=True):
                stack.enter_context(getattr(self._outages, name)())
                time.sleep(self._chance.random())
            for name in names:
                if name not in outages:
                    getattr(self, name)()
            time.sleep(self._chance.uniform(*self._outage_seconds) if outages else 0)
            for stack in stacks:
                time.sleep(self._chance.random())
                stack.close()
        self.done.update(names)
        self.recoveries.append((self._recovery(names), names))

    def join(self):
        self.workers.append(self.site.start_worker(ready=False))

    def leave(self):
        worker = self.workers.pop(0)
        assert worker.stop() == 0, worker.log[-3000:]

    def kill(self):
        time.sleep(self._chance.random())
        self.workers.pop(0).kill()
        self.join()

    def restart(self):
        self.leave()
        self.join()

    def kill_between_steps(self, moment=None):
        worker = self._faulty(moment or next(self._moments))
        _assert_killed(worker, 120)

    def wake_publish_and_die(self):
        """A worker pauses with lists in hand, and is killed as soon as it has sent them."""
        worker = self._faulty(faulty_worker.LATE_LISTS)
        faulty_worker.wait_until_paused(worker.process)
        time.sleep(SESSION_TIMEOUT_MS / 1000 + self._chance.uniform(*self._outage_seconds))
        worker.process.send_signal(signal.SIGCONT)
        _assert_killed(worker, 60)

    def add_partitions(self):
        topic = self.site.topic("events")
        count = len(self.site.admin.list_topics(topic, 30).topics[topic].partitions)
        self.site.admin.create_partitions([NewPartitions(topic, count + 1)])[topic].result()

    def recreate_topic(self):
        """Behind the workers' backs, and with more records than they had read of the old one."""
        admin = self.site.admin
        topic = self.site.topic(SECOND_TOPIC)
        sent = 50 * (1 + 2 * self.done["recreate_topic"])
        with self._load.turn:
            self._load.send_to(SECOND_TOPIC, sent)
        wait_until(lambda: not self.lag("worker", SECOND_TOPIC), "the old topic to be read", 180)
        for worker in self.workers:
            worker.process.send_signal(signal.SIGSTOP)
        admin.delete_topics([topic])[topic].result()
        wait_until(
            lambda: not admin.create_topics([NewTopic(topic, 1)])[topic].exception(), "the topic"
        )
        with self._load.turn:
            self._load.send_to(SECOND_TOPIC, 4 * sent)
        for worker in self.workers:
            worker.process.send_signal(signal.SIGCONT)

    def expire_offsets(self):
        count, group = len(self.workers), self.site.topic("worker")
        while self.workers:
            self.leave()
        wait_until(
            lambda: not self.site.admin.delete_consumer_groups([group])[group].exception(),
            "an empty group",
        )
        for _ in range(count):
            self.workers.append(self.site.start_worker(ready=False, start_from="latest"))

    def import_file(self):
        with self._load.turn:
            events = [self._load.event() for _ in range(300)]
            repeats = self._chance.sample(sorted(self._load.ledger.streamed), 50)
        self.site.run(
            "import",
            self.site.write("more.jsonl", "\n".join(map(self._load.message, events + repeats))),
        )
        self._load.ledger.imported.update(events)

    def add_node(self):
        """To a Citus cluster, which then moves shards to it while they are written."""
        name = self.site.settings["database_url"].rpartition("/")[2]
        self._postgres.add_node(name)
        self._postgres.rebalance(name)

    def pack(self):
        """Packs all events now, as the workers do with those of hours ago."""
        stores = Stores(Settings(database_url=self.site.settings["database_url"]))
        with mock.patch.object(packing, "KEPT_LOOSE", 0):
            wait_until(lambda: packing.pack_old_events(stores, age_us=0), "events to pack")
        stores.database.engine.dispose()

    def swap(self):
        self.site.run("model", "promote", 2 - self.done["swap"] % 2)

    def lag(self, group, *topics):
        options = {
            "group.id": self.site.topic(group),
            "isolation.level": "read_committed",
            "log_level": 0,
        }
        consumer = Consumer({"bootstrap.servers": self._load.brokers, **options})
        with contextlib.closing(consumer), contextlib.suppress(KafkaException):
            known = consumer.list_topics(timeout=30).topics
            partitions = [
                TopicPartition(name, n)
                for name in map(self.site.topic, topics)
                for n in known[name].partitions
            ]
            return sum(
                consumer.get_watermark_offsets(each, 30)[1] - max(0, each.offset)
                for each in consumer.committed(partitions, 30)
            )
        return 1

    def _faulty(self, moment):
        command = (sys.executable, "-m", faulty_worker.__name__, moment)
        return self.site.start_worker(ready=False, command=command)

    def _recovery(self, names):
        """Returns the seconds until every worker is ready and has published another list."""
        ended = time.monotonic()
        before = [worker.metric("streamrec_lists_total") for worker in self.workers]
        for worker, lists in zip(self.workers, before, strict=True):
            while (
                worker.metric("streamrec_lists_total") <= lists or worker.get("/readyz")[0] != 200
            ):
                is_late = time.monotonic() > ended + 4 * RECOVERY_SECONDS
                assert not is_late and worker.process.poll() is None, (
                    f"after {names}: {worker.get('/readyz')} {worker.log[-3000:]}"
                )
                time.sleep(0.2)
        return time.monotonic() - ended
