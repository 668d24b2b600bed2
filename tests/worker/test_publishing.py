"""Lists that are too large, and lists that are sent too late."""

import asyncio
import json
import random
import secrets
import signal
import sys

import pytest
from confluent_kafka.admin import NewTopic

from schemas.recommendation import Recommendation, ScoredItem
from stream_app.kafka import size_limits
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.records import list_record, shorten_list
from stream_app.process.failures import OutageError
from stream_app.settings import Settings
from tests.chaos import faulty_worker
from tests.support.checks import committed, event
from tests.support.servers import wait_until

UNCHECKED = "SELECT 1 FROM unchecked_lists WHERE user_ids IS NOT NULL"


def create_topic(site, **config):
    name = site.topic("recommendations")
    settings = {key.replace("_", "."): str(value) for key, value in config.items()}
    site.admin.create_topics([NewTopic(name, 4, config=settings)])[name].result()


def list_of(user_id, items, id_bytes=8):
    chance = random.Random(user_id)
    scored = [ScoredItem(chance.randbytes(id_bytes).hex(), 1 / (n + 1)) for n in range(items)]
    return list_record(Recommendation(user_id, 1, "1", "model", 1, None, scored))


def publish(site, records):
    async def once():
        async with Publisher.open(Settings(**site.settings)) as sender:
            return await sender.publish(site.topic("recommendations"), records, shorten_list)

    return asyncio.run(once())


@pytest.mark.parametrize("compression", ["producer", "uncompressed", "gzip"])
def test_batches_are_split_and_only_what_cannot_fit_is_shortened(cluster, compression):
    create_topic(cluster, max_message_bytes=65_536, compression_type=compression)
    records = [list_of(f"u{n}", 20) for n in range(1000)]
    records.insert(500, large := list_of("large", 1000, id_bytes=128))
    assert publish(cluster, records) == 1
    published = {key.encode(): value.encode() for key, value in cluster.records("recommendations")}
    items = json.loads(published.pop(b"large"))["items"]
    assert (len(items) > 150, items) == (True, json.loads(large[1])["items"][: len(items)])
    assert published == {key: value for key, value in records if key != b"large"}


def test_a_list_that_fits_once_it_is_compressed_stays_whole(cluster):
    create_topic(cluster, max_message_bytes=65_536)
    scored = [ScoredItem(f"{'a-long-prefix/' * 10}{n}", 0.5) for n in range(1000)]
    record = list_record(Recommendation("u", 1, "1", "model", 1, None, scored))
    assert (len(record[1]) > 2 * 65_536, publish(cluster, [record])) == (True, 0)
    assert len(cluster.last_lists()["u"]["items"]) == 1000


def test_no_request_is_over_a_megabyte(cluster, monkeypatch):
    create_topic(cluster, max_message_bytes=10**7)
    sizes, write = [], asyncio.StreamWriter.write
    monkeypatch.setattr(
        asyncio.StreamWriter, "write", lambda own, data: sizes.append(len(data)) or write(own, data)
    )
    cluster.settings["kafka"] = {"compression": "none"}
    publish(cluster, [list_of(f"u{n}", 20, id_bytes=64) for n in range(1000)])
    assert (sum(sizes) > 3 * 10**6, 900_000 < max(sizes) < 10**6) == (True, True)


def test_a_limit_that_the_broker_will_not_tell_is_found_by_trying(cluster, monkeypatch):
    async def denied(*_):
        return None

    monkeypatch.setattr(size_limits, "topic_config", denied)
    create_topic(cluster, max_message_bytes=20_000)
    records, refusals = [list_of(f"u{n}", 20) for n in range(500)], 0
    while refusals < 8:
        try:
            assert publish(cluster, records) == 0
            break
        except OutageError:
            refusals += 1
    assert (0 < refusals < 8, len(cluster.last_lists())) == (True, 500)


def test_a_worker_counts_and_logs_the_lists_that_it_shortens(cluster):
    create_topic(cluster, max_message_bytes=4096)
    worker = cluster.start_worker(list_size=100)
    many = [event("u", secrets.token_hex(100)) for _ in range(100)]
    cluster.produce("events", [*many, event("v", "x" * 10_000)], key=lambda _: "one partition")
    wait_until(lambda: committed(cluster) == 101, "the offsets")
    assert 5 < len(cluster.last_lists()["u"]["items"]) < 25
    assert worker.metric("streamrec_shortened_lists_total") >= 1
    assert len(worker.logged("shortened lists to fit max.message.bytes")) == 1


@pytest.mark.parametrize("is_adopted_first", [False, True])
def test_a_list_from_a_paused_worker_never_stays_last_even_if_that_is_killed(
    cluster, is_adopted_first
):
    cluster.settings |= {"kafka__session_timeout_ms": 1500, "partitions": 1}
    command = (sys.executable, "-m", faulty_worker.__name__, faulty_worker.LATE_LISTS)
    paused = cluster.start_worker(command=command)
    cluster.produce("events", [event("u", "a")])
    faulty_worker.wait_until_paused(paused.process)
    cluster.start_worker(ready=False)
    cluster.produce("events", [event("u", "b")])
    wait_until(lambda: committed(cluster) == 2, "the other worker")

    def presume_it_dead():
        """Rather than wait until it has been silent for long enough."""
        cluster.sql("UPDATE unchecked_lists SET at_ms = at_ms - 60000")
        cluster.sql("DELETE FROM workers")
        wait_until(lambda: not cluster.sql(UNCHECKED), "the adoption")

    if is_adopted_first:
        presume_it_dead()
    paused.process.send_signal(signal.SIGCONT)
    assert paused.process.wait(30) == -signal.SIGKILL
    presume_it_dead()
    sequences = [each["sequence"] for each in cluster.consume("recommendations")]
    assert sequences[-1] == 2
    assert (1 in sequences[sequences.index(2) :]) != is_adopted_first


def test_a_user_who_never_stops_moving_holds_up_no_commit(cluster):
    cluster.start_worker()
    cluster.sql(_MOVES_AT_EVERY_CHECK)
    cluster.produce("events", [event("anonymous", "a"), event("u", "a")])
    wait_until(lambda: committed(cluster) == 2, "the offsets")
    assert cluster.sql(UNCHECKED)
    cluster.sql("DROP TRIGGER moves ON unchecked_lists")
    wait_until(lambda: not cluster.sql(UNCHECKED), "the last check")
    ((sequence,),) = cluster.sql("SELECT sequence FROM users WHERE user_id = 'anonymous'")
    assert cluster.last_lists()["anonymous"]["sequence"] == sequence > 3


_MOVES_AT_EVERY_CHECK = """
    CREATE FUNCTION move() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        UPDATE users SET revision = revision + 1, sequence = sequence + 1
        WHERE user_id = 'anonymous';
        RETURN NULL;
    END $$;
    CREATE TRIGGER moves AFTER INSERT ON unchecked_lists EXECUTE FUNCTION move()
"""
