"""`streamrec worker` on real Kafka and PostgreSQL."""

import json

import pytest
from confluent_kafka.admin import ConfigResource, NewTopic

from schemas.event_types import EventType
from tests.support.checks import assert_caught_up, committed, event, until_last_list
from tests.support.models import write_events
from tests.support.servers import wait_until
from tests.support.site import assert_same_list


def test_without_a_model_it_stores_serves_trending_and_stops_cleanly(cluster):
    worker = cluster.start_worker()
    good = [event(f"u{n % 5}", f"i{n % 7}", timestamp=1000 + n) for n in range(30)]
    bad = [
        b"\xff{",
        event("u0", "i\0"),
        event("u0", "i1", "buy"),
        event("u0", "i1", timestamp=9e15),
    ]
    quiet = event("watcher", "i1", "impression")
    cluster.produce("events", [*good, *bad, good[0], quiet, event("new", None, "refresh")])
    wait_until(lambda: committed(cluster) == 37, "the offsets")

    lists = cluster.last_lists()
    assert {user: each["sequence"] for user, each in lists.items()} == {
        f"u{n}": 6 for n in range(5)
    } | {"new": 0}
    assert all(
        each["strategy"] == "trending" and each["items"]
        for each in lists.values()
        if each["sequence"]
    )
    causes = " ".join(letter["cause"] for letter in cluster.consume("dead-letters"))
    assert all(word in causes for word in ("JSON", "NUL", "type is not", "future"))
    assert len(cluster.json("user", "show", "watcher")[0]["events"]) == 1
    assert (
        len(cluster.run("tail", "--from-start", "--dead-letters", "--count", 4).splitlines()) == 4
    )
    assert (
        json.loads(cluster.run("tail", "--from-start", "--user", "new", "--count", 1))
        == lists["new"]
    )

    assert worker.get("/healthz") == (200, "ok\n")
    assert worker.metric("streamrec_events_total") == 31
    assert worker.metric("streamrec_repeated_events_total") == 1
    assert worker.metric("streamrec_dead_letters_total") == 4
    admin = cluster.admin
    (config,) = admin.describe_configs(
        [ConfigResource("topic", cluster.topic("recommendations"))]
    ).values()
    assert config.result()["cleanup.policy"].value == "compact"
    running = len([json.loads(line) for line in worker.log.splitlines()])
    assert worker.stop() == 0
    assert [json.loads(line)["event"] for line in worker.log.splitlines()[running:]] == ["stopped"]


def test_item_and_user_records_reach_the_lists(cluster, trained):
    trained.install(cluster)
    cluster.start_worker()

    def current():
        before = len(cluster.consume("recommendations"))
        cluster.produce("events", [event("u1", None, "refresh")])
        return wait_until(lambda: cluster.consume("recommendations")[before:], "a list")[-1]

    first, second = (item["item_id"] for item in current()["items"][:2])
    cluster.produce("items", [{"item_id": first, "available": False}, {"title": "no id"}])
    cluster.produce("items", [None], key=lambda _: second)
    cluster.produce("users", [{"user_id": "u1", "country": "nowhere"}, b"{"])
    wait_until(lambda: committed(cluster, "items", "catalogue") == 3, "the items' offsets")
    wait_until(lambda: committed(cluster, "users", "catalogue") == 2, "the users' offsets")
    wait_until(lambda: not {first, second} & {i["item_id"] for i in current()["items"]}, "the ban")
    assert cluster.json("user", "show", "u1")[0]["attributes"] == {"country": "nowhere"}
    assert_same_list(current(), cluster.json("recommend", "u1")[0])
    assert len(cluster.consume("dead-letters")) == 2


def test_a_killed_worker_loses_and_doubles_nothing(cluster, trained):
    trained.install(cluster)
    sent = until_last_list(trained.future)
    cluster.run("send", write_events(cluster.folder / "events.jsonl", sent))
    worker = cluster.start_worker(batch_size=8)
    wait_until(lambda: worker.metric("streamrec_lists_total") > 100, "some lists")
    worker.kill()
    assert committed(cluster) < len(sent)
    cluster.start_worker()
    assert_caught_up(cluster, trained.past, sent)


def test_two_workers_with_unkeyed_input_and_an_import_end_on_the_right_lists(cluster, trained):
    trained.install(cluster)
    workers = [
        cluster.start_worker(ready=False, batch_size=50, encoding_cache_mb=0.2) for _ in range(2)
    ]
    for worker in workers:
        worker.wait_ready()
    wait_until(lambda: all(w.metric("streamrec_partitions") == 2 for w in workers), "the group")
    sent = [each for each in trained.future if each.type != EventType.IMPRESSION]
    lines = write_events(cluster.folder / "events.jsonl", sent).read_bytes().splitlines()
    cluster.produce("events", lines[:500], key=hash)
    cluster.run("import", write_events(cluster.folder / "some.jsonl", sent[500::3]))
    cluster.produce("events", lines[500:], key=hash)
    assert_caught_up(cluster, trained.past, sent)
    assert all(worker.metric("streamrec_lists_total") for worker in workers)


@pytest.mark.parametrize(
    ("topic", "group", "message"),
    [("events", "worker", event("u", "i")), ("items", "catalogue", {"item_id": "i"})],
)
def test_a_failed_write_is_waited_out_without_committing(cluster, topic, group, message):
    worker = cluster.start_worker()
    cluster.sql(f"ALTER TABLE {topic} ADD CONSTRAINT broken CHECK (false)")
    cluster.produce(topic, [message])
    wait_until(lambda: worker.metric("streamrec_failures_total") >= 2, "a second attempt")
    status, cause = worker.get("/readyz")
    assert (status, "broken" in cause, worker.get("/healthz")[0]) == (503, True, 200)
    assert committed(cluster, topic, group) == 0

    cluster.sql(f"ALTER TABLE {topic} DROP CONSTRAINT broken")
    wait_until(lambda: committed(cluster, topic, group) == 1, "the commit")
    assert cluster.sql(f"SELECT item_id FROM {topic}") == [("i",)]
    worker.wait_ready()


def test_a_refused_publish_is_tried_until_it_is_taken(cluster):
    admin, name = cluster.admin, cluster.topic("recommendations")
    admin.create_topics([NewTopic(name, 1, config={"max.message.bytes": "10"})])[name].result()
    worker = cluster.start_worker()
    cluster.produce("events", [event("u", "i")])
    wait_until(lambda: "MessageSizeTooLarge" in worker.get("/readyz")[1], "the cause")
    assert (committed(cluster), cluster.sql("SELECT count(*) FROM events")) == (0, [(1,)])

    cluster.configure("recommendations", "max.message.bytes", 10**6)
    assert cluster.wait_for_sequences({"u": 1})["u"]["sequence"] == 1


def test_a_worker_that_cannot_load_the_active_model_is_not_ready(cluster, trained):
    trained.install(cluster)
    models = cluster.folder / "home/models"
    hidden = models.rename(cluster.folder / "hidden")
    worker = cluster.start_worker(ready=False)
    wait_until(lambda: "cannot load the active version 1" in worker.get("/readyz")[1], "the cause")
    assert (worker.get("/readyz")[0], worker.get("/healthz")[0]) == (503, 200)
    hidden.rename(models)
    worker.wait_ready()
    assert worker.metric("streamrec_model_version") == 1


def test_recommend_can_publish(cluster, trained):
    trained.install(cluster)
    assert cluster.json("recommend", "u1", "--publish") == cluster.consume("recommendations")
