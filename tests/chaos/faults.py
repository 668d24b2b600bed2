"""All that is done to a running installation. Each fault leaves it able to recover."""

import contextlib
import random
import signal
import sys
import time
from collections import Counter
from itertools import cycle

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

from tests.chaos import faulty_worker
from tests.support.servers import wait_until

SESSION_TIMEOUT_MS = 3000
SECOND_TOPIC = "more-events"


class Faults:
    def __init__(self, site, kafka, postgres, load, seed):
        self.site, self._kafka, self._postgres, self._load = site, kafka, postgres, load
        self._chance, self._moments = random.Random(seed), cycle(faulty_worker.MOMENTS)
        self.workers, self.done = [], Counter()

    def apply(self, name):
        getattr(self, name)()
        self.done[name] += 1
        dead = [each for each in self.workers if each.process.poll() is not None]
        assert not dead, f"a worker exited by itself after {name}: {dead[0].log[-3000:]}"

    def join(self):
        self.workers.append(self.site.start_worker(ready=False))

    def leave(self):
        worker = self._take_one()
        assert worker.stop() == 0, worker.log[-3000:]

    def kill(self):
        victim = self._take_one()
        time.sleep(self._chance.random())
        victim.kill()
        self.join()

    def kill_between_steps(self, moment=None):
        command = (sys.executable, "-m", faulty_worker.__name__, moment or next(self._moments))
        worker = self.site.start_worker(ready=False, command=command)
        assert worker.process.wait(120) == -signal.SIGKILL, worker.log[-3000:]

    def pause(self):
        self.workers.append(worker := self._take_one())
        worker.process.send_signal(signal.SIGSTOP)
        time.sleep(SESSION_TIMEOUT_MS / 1000 + 2)
        worker.process.send_signal(signal.SIGCONT)
        self._after_a_commit(worker)

    def restart_broker(self):
        self._outage(self._kafka)

    def restart_database(self):
        self._outage(self._postgres)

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

    def refuse_publishes(self):
        self.site.configure("recommendations", "max.message.bytes", 10)
        wait_until(
            lambda: any("TooLarge" in each.get("/readyz")[1] for each in self.workers),
            "a refusal",
            120,
        )
        self.site.configure("recommendations", "max.message.bytes", 2**20)

    def import_file(self):
        with self._load.turn:
            events = [self._load.event() for _ in range(300)]
            repeats = self._chance.sample(sorted(self._load.ledger.streamed), 50)
        self.site.run(
            "import",
            self.site.write("more.jsonl", "\n".join(map(self._load.message, events + repeats))),
        )
        self._load.ledger.imported.update(events)

    def swap(self):
        self.site.run("model", "promote", 2 - self.done["swap"] % 2)

    def lag(self, group, *topics):
        options = {
            "group.id": self.site.topic(group),
            "isolation.level": "read_committed",
            "log_level": 0,
        }
        consumer = Consumer({"bootstrap.servers": self.site.settings["brokers"], **options})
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

    def _take_one(self):
        self.workers[0].wait_ready()
        return self.workers.pop(0)

    def _after_a_commit(self, worker):
        """A worker that wakes up may publish an outdated list, and corrects it within a second."""
        time.sleep(2)
        worker.wait_ready()

    def _outage(self, server):
        for worker in self.workers:
            worker.wait_ready()
        server.stop()
        for worker in self.workers:
            wait_until(lambda worker=worker: worker.get("/readyz")[0] == 503, "the outage to show")
            assert worker.get("/healthz")[0] == 200
        server.start()
        for worker in self.workers:
            worker.wait_ready()
