"""What the worker's tests send, and how they look at the result."""

from collections import Counter

from confluent_kafka import Consumer, TopicPartition

from schemas.event_types import EventType
from tests.support.servers import wait_until
from tests.support.site import assert_same_list


def event(user, item, kind="click", **fields):
    return {"user_id": user, "item_id": item, "type": kind, **fields}


def committed(site, topic="events", group="worker"):
    consumer = Consumer(
        {"bootstrap.servers": site.settings["brokers"], "group.id": site.topic(group)}
    )
    partitions = consumer.committed(
        [TopicPartition(site.topic(topic), n) for n in range(4)], timeout=20
    )
    consumer.close()
    return sum(max(0, partition.offset) for partition in partitions)


def stored_events(site):
    query = "SELECT (SELECT count(*) FROM events), (SELECT sum(size) FROM event_blocks)"
    ((loose, packed),) = site.sql(query)
    return loose + (packed or 0)


def until_last_list(events):
    """Without the impressions at the end of each user's events, which publish nothing."""
    last = {each.user_id: n for n, each in enumerate(events) if each.type != EventType.IMPRESSION}
    return [each for n, each in enumerate(events) if n <= last.get(each.user_id, -1)]


def assert_caught_up(site, past, sent):
    counts = Counter(each.user_id for each in past + sent)
    wait_until(lambda: committed(site) >= len(sent), "the offsets")
    lists = site.last_lists()
    assert stored_events(site) == counts.total()
    for fresh in site.json("recommend", *{each.user_id for each in sent}):
        assert fresh["sequence"] == counts[fresh["user_id"]]
        assert_same_list(lists[fresh["user_id"]], fresh)
