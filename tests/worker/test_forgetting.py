"""Erasure and retention, with live workers."""

import time

from schemas.fields import wall_clock_ms
from tests.support.checks import committed, event
from tests.support.servers import free_port, wait_until
from tests.support.site import Site

USER = "someone@example.org"


def last_record(site, topic, key):
    return [value for each, value in site.records(topic) if each == key][-1]


def everything_stored(site):
    tables = site.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    return str([site.sql(f"SELECT t::text FROM {table} t") for (table,) in tables])


def test_a_forgotten_user_stays_gone_through_a_replay_and_may_start_anew(cluster, trained):
    trained.install(cluster, with_events=False)
    cluster.settings["partitions"] = 1
    worker = cluster.start_worker()
    cluster.configure("users", "cleanup.policy", "compact")
    old = [event(USER, f"t{n}", timestamp=wall_clock_ms() - 1000 + n) for n in range(3)]
    cluster.produce("users", [{"user_id": USER, "country": "DE"}], key=lambda _: USER)
    cluster.produce("events", [*old, event(USER, None, "refresh"), event("other", "t1")])
    cluster.wait_for_sequences({USER: 3, "other": 1})
    wait_until(lambda: committed(cluster, "users", "catalogue") == 1, "the profile")

    assert "Forgot 1 users and their 3 events" in cluster.run("user", "forget", USER)
    assert [last_record(cluster, each, USER) for each in ("recommendations", "users")] == [
        None,
        None,
    ]
    assert USER not in everything_stored(cluster)

    assert worker.stop() == 0
    lists = sum(bool(value) for key, value in cluster.records("recommendations") if key == USER)
    for group in map(cluster.topic, ("worker", "catalogue")):
        cluster.admin.delete_consumer_groups([group])[group].result()
    cluster.start_worker()
    cluster.run(
        "import", cluster.write("old.csv", f"user_id,item_id,type,timestamp\n{USER},t9,play,1")
    )
    cluster.run("import", cluster.write("users.csv", f"user_id,country\n{USER},DE"), "--kind=users")
    wait_until(
        lambda: committed(cluster) + committed(cluster, "users", "catalogue") == 7, "the replay"
    )
    assert USER not in everything_stored(cluster)
    assert (
        sum(bool(value) for key, value in cluster.records("recommendations") if key == USER)
        == lists
    )

    cluster.produce("events", [event(USER, "t50"), *old])
    assert cluster.wait_for_sequences({USER: 4})[USER]["sequence"] == 4
    assert [each["item_id"] for each in cluster.json("user", "show", USER)[0]["events"]] == ["t50"]

    done = cluster.attempt("user", "forget", "other", brokers=f"127.0.0.1:{free_port()}")
    assert (done.returncode, "A worker will publish the tombstones" in done.stderr) == (0, True)
    cluster.sql("UPDATE forgotten SET at_ms = 0")  # rather than wait for the command's own turn
    wait_until(lambda: last_record(cluster, "recommendations", "other") is None, "the tombstone")
    wait_until(
        lambda: "other" not in str(cluster.sql("SELECT pending FROM forgotten")), "the id to go"
    )


def test_an_erasure_reaches_the_topics_of_every_namespace(cluster):
    other = Site(cluster.folder, **cluster.settings | {"namespace": cluster.topic("other")})
    other.workers = cluster.workers
    worker = other.start_worker()
    other.produce("events", [event(USER, "a")])
    other.wait_for_sequences({USER: 1})
    assert worker.stop() == 0
    cluster.run("recommend", USER, "--publish")
    cluster.run("user", "forget", USER)
    assert [last_record(each, "recommendations", USER) for each in (cluster, other)] == [None, None]
    assert USER not in everything_stored(cluster)


def test_a_worker_expires_only_the_types_with_a_retention(cluster):
    old = round(time.time()) - 3 * 86_400
    rows = [
        f"u,a,impression,{old}",
        f"u,b,click,{old}",
        f"u,c,impression,{old + 2 * 86_400}",
        "u,d,impression,0",
    ]
    cluster.run("import", cluster.write("events.csv", "\n".join(["user,item,type,time", *rows])))
    cluster.start_worker(retention__impression="2d")
    wait_until(
        lambda: sorted(cluster.sql("SELECT item_id FROM events")) == [("b",), ("c",), ("d",)],
        "the expiry",
    )
    assert cluster.sql("SELECT sequence, revision FROM users") == [(4, 5)]
    assert cluster.run("expire", retention__click="1d") == "Deleted 1 events (1 click).\n"
