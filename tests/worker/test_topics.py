"""Topics that vanish or come back, and brokers that are silent, on a broker that auto-creates."""

import asyncio
import json
import secrets
import signal
import sys

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import ConfigResource, NewTopic

from stream_app.kafka.clients import open_producer
from stream_app.kafka.lag import read_backlog
from stream_app.settings import Settings
from tests.chaos import faulty_worker
from tests.conftest import started
from tests.support.checks import committed, event
from tests.support.servers import Kafka, silent_address, wait_until


@pytest.fixture(scope="module")
def kafka():
    yield from started(Kafka, settings={"auto.create.topics.enable": "true"})


def topics(site):
    return set(site.admin.list_topics(timeout=20).topics)


def delete(site, name):
    site.admin.delete_topics([site.topic(name)])[site.topic(name)].result()


def create(site, *names):
    new = [NewTopic(site.topic(name), 4) for name in names]
    for done in site.admin.create_topics(new).values():
        done.result()


@pytest.mark.slow
def test_a_deleted_recommendations_topic_comes_back_compacted(cluster):
    worker = cluster.start_worker()
    cluster.produce("events", [event("u", "a")])
    cluster.wait_for_sequences({"u": 1})
    delete(cluster, "recommendations")
    cluster.produce("events", [event("u", "b")])
    wait_until(lambda: committed(cluster) == 2, "the offsets")
    resource = ConfigResource("topic", cluster.topic("recommendations"))
    config = cluster.admin.describe_configs([resource])[resource].result()
    assert (config["cleanup.policy"].value, cluster.last_lists()["u"]["sequence"]) == ("compact", 2)
    worker.wait_ready()
    lines = [line["event"] for line in worker.logged()]
    assert lines[lines.index("consuming") + 1 :] == ["outage started", "outage ended"]


@pytest.mark.slow
def test_without_create_topics_nothing_makes_the_broker_create_one(cluster):
    create(cluster, "events", "items", "users", "dead-letters")
    cluster.settings["create_topics"] = False
    worker = cluster.start_worker(ready=False)
    cluster.produce("events", [event("u", "a")])
    wait_until(lambda: "recommendations does not exist" in worker.get("/readyz")[1], "the cause")
    assert "does not exist" in cluster.error("recommend", "u", "--publish")
    assert cluster.topic("recommendations") not in topics(cluster)

    create(cluster, "recommendations")
    cluster.wait_for_sequences({"u": 1})
    assert any("is not compacted" in each for each in cluster.status()["problems"])


def test_an_offset_of_a_deleted_topic_is_not_taken_for_one_of_the_new_topic(cluster):
    """A worker that wakes from a pause may commit one, and then be killed."""
    cluster.settings["partitions"] = 1
    worker = cluster.start_worker()
    cluster.produce("events", [event("old", "a", event_id=n) for n in range(3)])
    wait_until(lambda: committed(cluster) == 3, "the offsets")
    assert worker.stop() == 0
    options = {
        "bootstrap.servers": cluster.settings["brokers"],
        "group.id": cluster.topic("worker"),
    }
    group = Consumer(options)
    late = group.committed([TopicPartition(cluster.topic("events"), 0)], 20)
    delete(cluster, "events")
    wait_until(lambda: cluster.topic("events") not in topics(cluster), "the deletion")
    cluster.produce("events", [event("new", "a", event_id=n) for n in range(5)])
    group.commit(offsets=late, asynchronous=False)
    group.close()
    cluster.start_worker()
    wait_until(lambda: committed(cluster) == 5, "the new topic")
    assert cluster.last_lists()["new"]["sequence"] == 5


def test_a_paused_worker_does_not_undo_a_takedown(cluster):
    cluster.settings["kafka__session_timeout_ms"] = 1500
    command = (sys.executable, "-m", faulty_worker.__name__, faulty_worker.LATE_RECORDS)
    paused = cluster.start_worker(command=command)
    cluster.produce("items", [{"item_id": "i"}], key=lambda _: "i")
    faulty_worker.wait_until_paused(paused.process)
    cluster.produce("items", [{"item_id": "i", "available": False}], key=lambda _: "i")
    cluster.start_worker(ready=False)
    wait_until(lambda: committed(cluster, "items", "catalogue") == 2, "the other worker")
    paused.process.send_signal(signal.SIGCONT)
    wait_until(lambda: paused.metric("streamrec_catalogue_records_total"), "the late record")
    ((record,),) = cluster.sql("SELECT record FROM items")
    assert json.loads(record)["available"] is False


@pytest.mark.slow
def test_lag_reaches_zero_after_committed_and_aborted_transactions(cluster):
    worker = cluster.start_worker()
    options = {"bootstrap.servers": cluster.settings["brokers"], "log_level": 0}
    producer = Producer(options | {"transactional.id": secrets.token_hex(4)})
    producer.init_transactions(60)
    for end in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        producer.produce(cluster.topic("events"), json.dumps(event("u", "a")), partition=0)
        producer.flush()
        end(60)
    wait_until(lambda: committed(cluster) == 4, "the two records and their markers")
    assert {each["lag"] for each in cluster.status()["partitions"]} == {0}
    assert worker.metric("streamrec_lag_records") == 0


def test_a_silent_bootstrap_address_is_not_waited_for(cluster):
    create(cluster, "events")
    with silent_address() as first, silent_address() as second:
        settings = Settings(
            **cluster.settings | {"brokers": f"{first},{second},{cluster.settings['brokers']}"}
        )
        assert len(asyncio.run(read_backlog(settings)).partitions) == 4


def test_no_client_asks_about_other_peoples_topics(cluster):
    create(cluster, "events")

    async def known_topics():
        async with open_producer(Settings(**cluster.settings)) as producer:
            assert await producer.client.force_metadata_update()
            return producer.client.cluster.topics()

    assert asyncio.run(known_topics()) == set()
