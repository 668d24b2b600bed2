"""Seeded traffic of every awkward kind, with a ledger of what Kafka took."""

import json
import random
import threading
import time
from itertools import count

from confluent_kafka import KafkaException, Producer

from tests.chaos.verifier import TYPES, Ledger

_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_BURST_SECONDS = 0.2
_AHEAD_MS = 23 * 3_600_000
SHARED_USER = "anonymous"  # never keyed, so every worker writes to it all the time


class Load:
    def __init__(self, site, users, seed):
        self.ledger = Ledger()
        self._site = site
        self._users = users
        self._chance = random.Random(seed)
        self._clock, self._earlier = count(1_700_000_000_000, 2), []
        self.brokers = site.settings["brokers"]
        self._ahead = count(time.time_ns() // 10**6 + _AHEAD_MS)
        self._options = {
            "bootstrap.servers": self.brokers,
            "log_level": 0,
            "enable.idempotence": True,
        }
        self._options |= {
            "topic.metadata.refresh.interval.ms": 1000,
            "reconnect.backoff.max.ms": 500,
            "sticky.partitioning.linger.ms": 0,
        }
        self._producers = [Producer(self._options | {"compression.type": each}) for each in _CODECS]
        self._transactional = Producer(self._options | {"transactional.id": site.topic("load")})
        self._transactional.init_transactions(60)
        self.turn = threading.Lock()  # held for each burst

    def event(self):
        chance, time_ms = self._chance, next(self._clock)
        if chance.random() < 0.03:
            time_ms -= 100_001  # late, and odd so that it meets no other
        elif chance.random() < 0.002:
            time_ms = next(self._ahead)
        user = SHARED_USER if chance.random() < 0.03 else f"c{chance.randrange(self._users)}"
        kind = chance.choices(TYPES, [50, 30, 5, 0.2, 15])[0]
        return user, time_ms, f"t{chance.randrange(320)}", kind

    @staticmethod
    def message(event):
        return json.dumps(
            dict(zip(("user_id", "timestamp", "item_id", "type"), event, strict=True))
        )

    def run(self, rate, go_on):
        for burst in count():
            started = time.monotonic()
            with self.turn:
                if not go_on():
                    return
                self._burst(self._producers[burst % len(_CODECS)], int(rate * _BURST_SECONDS))
                if burst % 5 == 0:
                    self._transaction(abort=burst % 10 == 0)
            time.sleep(max(0, started + _BURST_SECONDS - time.monotonic()))

    def send_to(self, topic, events):
        """From a client that has not known the topic."""
        producer = Producer(self._options)
        for _ in range(events):
            self._send(producer, topic, self.event())
        assert producer.flush(60) == 0

    def _burst(self, producer, size):
        chance = self._chance
        for _ in range(size):
            repeat = self._earlier and chance.random() < 0.03
            self._send(producer, "events", chance.choice(self._earlier) if repeat else self.event())
        payload = f"invalid {next(self._clock)}"
        item = f"t{10 * chance.randrange(30)}"  # all are trained

        def refused(error, sent):
            if not error:
                self.ledger.invalid.add((sent.topic(), sent.partition(), sent.offset(), payload))

        def described(error, sent):
            self.ledger.items |= {} if error else {item: payload}

        producer.produce(
            self._site.topic(chance.choice(["events", "items"])), payload, on_delivery=refused
        )
        producer.produce(
            self._site.topic("items"),
            json.dumps({"item_id": item, "title": payload}),
            item,
            on_delivery=described,
        )
        assert producer.flush(240) == 0

    def _send(self, producer, topic, event):
        def acknowledged(error, _):
            assert not error, error
            self.ledger.streamed.add(event)
            self._earlier = [*self._earlier[-20:], event]

        key = event[0] if self._chance.random() < 0.8 and event[0] != SHARED_USER else None
        producer.produce(
            self._site.topic(topic), self.message(event), key, on_delivery=acknowledged
        )

    def _transaction(self, abort):
        producer, events = self._transactional, [self.event() for _ in range(5)]
        producer.begin_transaction()
        for event in events:
            producer.produce(self._site.topic("events"), self.message(event))
        if abort:
            producer.produce(
                self._site.topic("items"), '{"item_id": "t0", "title": "aborted"}', "t0"
            )
        producer.flush(240)
        try:
            (producer.abort_transaction if abort else producer.commit_transaction)(240)
            self.ledger.streamed.update(() if abort else events)
        except KafkaException as error:
            assert error.args[0].txn_requires_abort(), error
            producer.abort_transaction(240)
