"""Events for a worker, and what comes of them. Ours and the peer's are measured the same way."""

import random
import signal
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, cycle
from typing import NamedTuple

import msgspec
from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition

from benchmarks.speed.rig import cpu_seconds
from engine.log import Log
from schemas.event import Event
from schemas.event_types import EventType
from tests.support.site import Site

_QUIET_SECONDS = 1.5
_HEAD = msgspec.json.Decoder(msgspec.defstruct("Head", ["user_id", "event_timestamp"]))


class Audience:
    """Each user goes on with their held-out events, over and over, at rising times."""

    def __init__(self, later: Log) -> None:
        by_user = defaultdict(list)
        for event in later.iter_events():
            if event.type is not EventType.IMPRESSION:
                by_user[event.user_id].append(event)
        self.users = random.Random(0).sample(sorted(by_user), len(by_user))
        self._events = {user: cycle(own) for user, own in by_user.items()}
        self._clock = count(later.events["timestamp"].max(), 20)

    def next_of(self, users: Iterable[str]) -> list[Event]:
        return [
            msgspec.structs.replace(next(self._events[user]), timestamp=next(self._clock))
            for user in users
        ]


class Work(NamedTuple):
    lists: int
    seconds: float
    cpu_seconds: float


def new_producer(site: Site, linger_ms: int) -> Producer:
    options = {"linger.ms": linger_ms, "queue.buffering.max.messages": 2_000_000}
    return Producer({"bootstrap.servers": site.settings["brokers"], **options})


def produce(producer: Producer, site: Site, event: Event) -> None:
    producer.produce(site.topic("events"), msgspec.json.encode(event.to_message()), event.user_id)


def partition_of(user_id: str, partitions: int) -> int:
    """Where `send` puts a user's events."""
    return zlib.crc32(user_id.encode()) % partitions


def send(site: Site, events: Iterable[Event]) -> None:
    producer = new_producer(site, 20)
    for event in events:
        produce(producer, site, event)
    producer.flush()


@contextmanager
def list_reader(site: Site, wait_ms: int = 100) -> Iterator[tuple[Consumer, list[TopicPartition]]]:
    options = {"group.id": "bench", "enable.auto.commit": False, "fetch.wait.max.ms": wait_ms}
    consumer = Consumer({"bootstrap.servers": site.settings["brokers"], **options})
    topic = site.topic("recommendations")
    partitions = consumer.list_topics(topic).topics[topic].partitions
    try:
        yield consumer, [TopicPartition(topic, number, OFFSET_END) for number in partitions]
    finally:
        consumer.close()


def work_off(site: Site, process, events: Sequence[Event]) -> Work:
    """The lists that reach Kafka. The worker is paused while the backlog is sent."""
    with list_reader(site) as (consumer, partitions):

        def now() -> Work:
            lists = sum(consumer.get_watermark_offsets(each)[1] for each in partitions)
            return Work(lists, time.monotonic(), cpu_seconds(process.pid))

        process.send_signal(signal.SIGSTOP)
        send(site, events)
        first = last = now()
        process.send_signal(signal.SIGCONT)
        while (current := now()).seconds < last.seconds + (
            60 if last is first else _QUIET_SECONDS
        ) or current.cpu_seconds > last.cpu_seconds + 0.3 * (current.seconds - last.seconds):
            last = current if current.lists > last.lists else last
            time.sleep(0.03)
    return Work(*(after - before for after, before in zip(last, first, strict=True)))


def latencies(site: Site, events: Sequence[Event], rate: float) -> list[tuple[float, float]]:
    """Open loop: when each event was due, and the seconds from then until a list reflected it."""
    due, measured, producer = defaultdict(list), [], new_producer(site, 0)

    def pace(start: float) -> None:
        for number, event in enumerate(events):
            due[event.user_id].append((event.timestamp, at := start + number / rate))
            time.sleep(max(0, at - time.monotonic()))
            produce(producer, site, event)
        producer.flush()

    with list_reader(site) as (consumer, partitions):
        consumer.assign(partitions)
        consumer.poll(1)
        producer.list_topics(site.topic("events"))
        sender = threading.Thread(target=pace, args=[time.monotonic() + 0.2])
        sender.start()
        while len(measured) < len(events):
            message, now = consumer.poll(30), time.monotonic()
            assert message, f"{len(events) - len(measured)} events got no list"
            published = _HEAD.decode(message.value())
            waiting = due[published.user_id]
            while waiting and waiting[0][0] <= published.event_timestamp:
                _, at = waiting.pop(0)
                measured.append((at, now - at))
        sender.join()
    return measured
