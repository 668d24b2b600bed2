"""Checks the promise from outside. It imports nothing of streamrec."""

import json
import struct
import time
from collections import Counter, defaultdict
from compression import zstd
from dataclasses import dataclass, field

import psycopg
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from msgspec import msgpack

TYPES = ["click", "play", "favourite", "dislike", "impression"]


@dataclass
class Ledger:
    """What Kafka acknowledged and what was imported. No user has two events at one time."""

    streamed: set = field(default_factory=set)  # of (user, timestamp, item, type)
    imported: set = field(default_factory=set)
    invalid: set = field(default_factory=set)  # of (topic, partition, offset, payload)
    items: dict = field(default_factory=dict)  # the latest title of each


def read_topic(brokers, topic):
    options = {"group.id": "verifier", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": brokers, "fetch.wait.max.ms": 20, **options})
    partitions = consumer.list_topics(topic, 30).topics[topic].partitions
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
    unfinished = set(partitions)
    while unfinished:
        message = consumer.poll(60)
        if not message.error():
            yield json.loads(message.value())
        elif message.error().code() == KafkaError._PARTITION_EOF:  # noqa: SLF001
            unfinished.discard(message.partition())
    consumer.close()


def read_events(connection):
    """Yields each stored event's arrival, user, own time, item and type."""
    yield from connection.execute(
        "SELECT arrival, user_id, coalesce(dated_ms, timestamp), item_id, type FROM events"
    )
    for user, kind, body, rest in connection.execute(
        "SELECT user_id, type, body, rest FROM event_blocks"
    ):
        _, planes, items, _ = msgpack.decode(zstd.decompress(body[4:]))
        dates = msgpack.decode(zstd.decompress(rest[4:]))[1] if rest[4:] else []
        for place, item in enumerate(items):
            arrival, timestamp = struct.unpack_from("<qq", planes[place :: len(items)])
            yield arrival, user, (dates and dates[place]) or timestamp, item, kind


def verify(ledger, database_url, brokers, namespace, fresh_lists):
    """Each broken rule with its cases, and how many lists were compared with `fresh_lists`."""
    faults, arrived = defaultdict(list), defaultdict(list)
    with psycopg.connect(database_url) as connection:
        for _, user, timestamp, item, kind in sorted(read_events(connection)):
            arrived[user].append((user, timestamp, item, TYPES[kind]))
        sequences = dict(connection.execute("SELECT user_id, sequence FROM users"))
        titles = {
            item: json.loads(record).get("title")
            for item, record in connection.execute("SELECT item_id, record FROM items")
        }
    stored = Counter(each for own in arrived.values() for each in own)
    sent = ledger.streamed | ledger.imported
    faults["an event is lost"] = list(sent - stored.keys())
    faults["an event is stored twice"] = [each for each, count in stored.items() if count > 1]
    faults["an event that was aborted or never sent is stored"] = list(stored.keys() - sent)
    faults["an item's record is lost"] = [
        each for each, title in ledger.items.items() if titles.get(each) != title
    ]
    expected = Counter(user for user, *_ in sent)
    faults["a history has another length"] = [
        user for user in expected if sequences.get(user) != expected[user]
    ]

    letters = read_topic(brokers, f"{namespace}.dead-letters")
    lettered = {
        (e["topic"], e["partition"], e["offset"], e["payload"]) for e in letters if e["cause"]
    }
    faults["an invalid record is no dead letter"] = list(ledger.invalid - lettered)
    faults["a valid record is a dead letter"] = [
        each for each in lettered if not each[3].startswith("invalid")
    ]

    winning, last, compared = {}, {}, 0
    for each in read_topic(brokers, f"{namespace}.recommendations"):
        last[each["user_id"]] = each
        if each["sequence"] >= winning.get(each["user_id"], each)["sequence"]:
            winning[each["user_id"]] = each
    for user, own in arrived.items():
        due = [
            n
            for n, each in enumerate(own, 1)
            if each[3] != "impression" and each in ledger.streamed
        ]
        if due and winning.get(user, {"sequence": 0})["sequence"] < due[-1]:
            faults["a user's last event is in no list"].append(user)
        if user in winning and winning[user]["event_timestamp"] > time.time() * 1000:
            faults["an event counts as later than its arrival"].append(user)
        if user in winning and last[user]["sequence"] < winning[user]["sequence"]:
            faults["compaction would keep an outdated list"].append(user)
    for fresh in fresh_lists:
        published = winning.get(fresh["user_id"], {})
        if (
            all(published.get(name) == fresh[name] for name in ("sequence", "model_version"))
            and fresh["strategy"] == "model"
        ):
            compared += 1
            if not _alike(published, fresh):
                faults["a list differs from recommend's"].append(fresh["user_id"])
    return {rule: cases for rule, cases in faults.items() if cases}, compared


def _alike(published, fresh):
    """Rounding differs, so an item at the edge of the candidates may differ, and with it the
    sum that every score is divided by."""
    ours, theirs = (
        {item["item_id"]: item["play"] for item in each["items"]} for each in (published, fresh)
    )
    shared = ours.keys() & theirs.keys()
    return (
        published["event_timestamp"] == fresh["event_timestamp"]
        and len(shared) >= len(theirs) - 1
        and all(abs(ours[each] - theirs[each]) < 0.002 for each in shared)
    )
