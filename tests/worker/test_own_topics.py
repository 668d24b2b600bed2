"""Users' own records and topics: the mapping, Avro, the starting point and dead letters."""

import gzip
import io
import json
import struct
import time
from datetime import UTC, datetime
from pathlib import Path

import fastavro
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from tests.support.checks import committed, event
from tests.support.servers import http_server, wait_until

SEGMENT = Path(__file__).parents[2] / "examples/segment.toml"


def track(name, number, **fields):
    moment = f"2026-01-02T00:00:0{number}.000Z"
    return {
        "type": "track",
        "event": name,
        "messageId": f"m{number}",
        "timestamp": moment,
        **fields,
    }


def stored(site, user):
    return [
        (each["type"], each["item_id"], each.get("watch_ms"))
        for each in site.json("user", "show", user)[0]["events"]
    ]


def create(site, *names):
    for done in site.admin.create_topics(
        [NewTopic(site.topic(name), 4) for name in names]
    ).values():
        done.result()


@pytest.mark.slow
def test_the_worker_and_import_read_segment_alike(cluster):
    calls = [
        track(
            "Product Clicked",
            1,
            userId="u",
            anonymousId="a",
            properties={"product_id": 7, "brand": 3},
        ),
        track(
            "video content completed", 2, userId="u", properties={"asset_id": "v", "position": 45.5}
        ),
        track(
            "Video Content Completed", 3, userId="u", properties={"asset_id": "w", "position": 2}
        ),
        track(
            "Product Viewed",
            4,
            userId=None,
            anonymousId="a",
            properties={"products": [{"product_id": "p"}]},
        ),
        track("Coupon Applied", 5, userId="u"),
        {"type": "identify", "userId": "u"},
        track("Product Clicked", 6, userId="u", properties="text"),
    ]
    config = cluster.write(
        "own.toml",
        f'{SEGMENT.read_text()}\n[mapping.topic_types]\n"{cluster.topic("likes")}" = "favourite"',
    )
    worker = cluster.start_worker(
        config=config, events_topics=f"{cluster.topic('events')},{cluster.topic('likes')}"
    )
    cluster.produce("events", calls)
    cluster.produce("likes", [{"userId": "fan", "properties": {"product_id": "x"}}])
    wait_until(lambda: committed(cluster) + committed(cluster, "likes") == 8, "the offsets")
    assert stored(cluster, "u") == [
        ("click", "7", None),
        ("play", "v", 45_500),
        ("click", "w", 2000),
    ]
    assert (stored(cluster, "a"), stored(cluster, "fan")) == (
        [("click", "p", None)],
        [("favourite", "x", None)],
    )
    assert worker.metric("streamrec_skipped_records_total") == 2
    assert [each["cause"] for each in cluster.consume("dead-letters")] == [
        "a click event needs an item_id"
    ]
    wait_until(lambda: len(cluster.sql("SELECT 1 FROM skipped_names")) == 2, "the counts")
    wait_until(lambda: cluster.sql("SELECT 1 FROM ignored_fields"), "the ignored fields")
    shown = cluster.attempt("status").stdout
    assert "Ignored fields of events: 1 'properties.brand'\n" in shown
    assert "Dead letters: 1," in shown
    assert "Skipped by the mapping: 1 'Coupon Applied', 1 'identify' without two ids" in shown

    (cluster.folder / "export.jsonl.gz").write_bytes(
        gzip.compress("\n".join(map(json.dumps, calls)).encode())
    )
    done = cluster.attempt("import", "*.gz", "--config", config)
    assert "stored 0 events, 4 already there or forgotten, 1 rejected, 2 skipped" in done.stdout
    assert "skipped 1 'Coupon Applied', 1 'identify'" in done.stderr
    assert "ignored the values of 'properties.brand' (1)\n" in done.stderr


def test_avro_waits_for_the_registry_and_refuses_only_what_is_wrong(cluster):
    inner = {"type": "record", "name": "Item", "fields": [{"name": "id", "type": "long"}]}
    fields = {
        "user_id": "string",
        "item": "Item",
        "type": "string",
        "timestamp": {"type": "long", "logicalType": "timestamp-millis"},
    }
    schema = {
        "type": "record",
        "name": "Event",
        "fields": [{"name": k, "type": v} for k, v in fields.items()],
    }
    known = {
        "/schemas/ids/1": {
            "schema": json.dumps(schema),
            "references": [{"name": "Item", "subject": "item", "version": 1}],
        },
        "/schemas/ids/3": {
            "schema": json.dumps(schema),
            "references": [{"name": "Item", "subject": "item", "version": 2}],
        },
        "/subjects/item/versions/1": {
            "schema": json.dumps(inner),
            "id": 2,
            "subject": "item",
            "version": 1,
        },
    }
    outages = [(500, {"error_code": 50001, "message": "down"})]

    def registry(path, headers, body):
        found = known.get(path.partition("?")[0])
        if path.startswith("/subjects/") and not outages:  # the one that is there is soft-deleted
            gone = (404, {"error_code": 40402, "message": "no such version"})
            return (200, found) if found and "deleted=true" in path.lower() else gone
        return (
            outages[0]
            if outages
            else (200, found)
            if found
            else (404, {"error_code": 40403, "message": "no"})
        )

    named, body = {}, io.BytesIO()
    fastavro.parse_schema(inner, named)
    record = {
        "user_id": "u",
        "item": {"id": 9},
        "type": "play",
        "timestamp": datetime(2026, 1, 2, tzinfo=UTC),
    }
    fastavro.schemaless_writer(body, fastavro.parse_schema(schema, named), record)
    with http_server(registry) as url:
        worker = cluster.start_worker(
            schema_registry_url=url.replace("//", "//me:hush@"), mapping__item_id="item.id"
        )
        producer = Producer({"bootstrap.servers": cluster.settings["brokers"]})
        for schema_id, payload in (
            (1, body.getvalue()),
            (1, body.getvalue()[:3]),
            (7, body.getvalue()),
            (3, body.getvalue()),
        ):
            producer.produce(
                cluster.topic("events"), struct.pack(">bI", 0, schema_id) + payload, partition=0
            )
        producer.produce(cluster.topic("events"), json.dumps(event("u", "plain")), partition=0)
        producer.flush()
        wait_until(lambda: "schema registry failed" in worker.get("/readyz")[1], "the outage")
        assert (committed(cluster), cluster.consume("dead-letters")) == (0, [])
        outages.clear()
        wait_until(lambda: committed(cluster) == 5, "the offsets")
    (first, second) = cluster.json("user", "show", "u")[0]["events"]
    assert (first["item_id"], first["timestamp"], second["item_id"]) == (
        "9",
        1_767_312_000_000,
        "plain",
    )
    causes = sorted(each["cause"][:28] for each in cluster.consume("dead-letters"))
    assert (causes, "hush" in worker.log) == (
        [
            "the record is not valid Avro",
            "the registry has no schema 7",
            "the registry no longer has a",
        ],
        False,
    )


@pytest.mark.slow
def test_start_from_places_only_a_new_group(cluster):
    create(cluster, "events")
    cluster.produce("events", [event("u", "old")])
    time.sleep(0.05)
    cut = datetime.now(UTC).isoformat()
    cluster.produce("events", [event("u", "new")])
    worker = cluster.start_worker(start_from=cut)
    cluster.wait_for_sequences({"u": 1})
    assert worker.stop() == 0
    cluster.produce("events", [event("u", "newer")])
    cluster.start_worker(start_from="latest")
    cluster.wait_for_sequences({"u": 2})
    assert [item for _, item, _ in stored(cluster, "u")] == ["new", "newer"]
    assert "bad setting start_from" in cluster.error("worker", "--start-from", "soon")


def test_dead_letters_are_listed_and_sent_again_once_they_are_valid(cluster):
    worker = cluster.start_worker()
    records = [event("u", "a", "bought"), event("u", None), b"\xff", event("u", "x" * 20_000)]
    cluster.produce("events", records, key=lambda _: "u")
    wait_until(lambda: committed(cluster) == 4, "the offsets")
    letters = sorted(cluster.json("dead-letters", "list"), key=lambda each: each["offset"])
    assert [(each["key"], each["truncated"]) for each in letters] == [("u", False)] * 3 + [
        ("u", True)
    ]
    assert "needs an item_id" in cluster.run("dead-letters", "list", "--cause", "item_id")
    assert worker.stop() == 0

    cluster.settings["config"] = cluster.write("own.toml", 'mapping.types.bought = "favourite"')
    cluster.start_worker()
    for _ in range(2):
        shown = cluster.run("dead-letters", "resend")
        assert all(part in shown for part in ("Sent 1 records", "2 still invalid", "1 too long"))
    mended = cluster.write(
        "mended.jsonl", json.dumps(letters[1] | {"payload": json.dumps(event("u", "b"))})
    )
    assert cluster.run("dead-letters", "resend", "--file", mended) == "Sent 1 records.\n"
    wait_until(lambda: committed(cluster) == 7, "the offsets")
    events = cluster.json("user", "show", "u")[0]["events"]
    assert [(each["item_id"], each["timestamp"]) for each in events] == [
        ("a", letters[0]["timestamp"]),
        ("b", letters[1]["timestamp"]),
    ]


def test_an_item_that_is_sent_again_does_not_replace_a_newer_record(cluster):
    cluster.start_worker()
    records = [{"item_id": "i", "title": ["wrong"]}, {"item_id": "i", "available": False}]
    cluster.produce("items", records, key=lambda _: "i")
    wait_until(lambda: committed(cluster, "items", "catalogue") == 2, "the offsets")
    (letter,) = cluster.consume("dead-letters")
    fixed = cluster.write("fixed.jsonl", json.dumps(letter | {"payload": '{"item_id": "i"}'}))
    cluster.run("dead-letters", "resend", "--file", fixed)
    wait_until(lambda: committed(cluster, "items", "catalogue") == 3, "the offsets")
    assert cluster.sql("SELECT record FROM items") == [('{"item_id":"i","available":false}',)]


def test_a_debezium_topic_stores_and_withdraws_items_as_it_is(cluster):
    cluster.start_worker(mapping__items__item_id="id")
    changes = [
        {"schema": {}, "payload": {"op": "c", "after": {"id": n, "price": 3, "maker": {"id": 1}}}}
        for n in (5, 6)
    ]
    records = [*changes, {"schema": {}, "payload": {"op": "t", "after": None}}, None]
    cluster.produce("items", records, key=lambda _: '{"schema": {}, "payload": {"id": 5}}')
    wait_until(lambda: committed(cluster, "items", "catalogue") == 4, "the offsets")
    assert cluster.sql("SELECT record FROM items ORDER BY item_id") == [
        ('{"item_id":"5","available":false}',),
        ('{"item_id":"6","attributes":{"price":3}}',),
    ]
    assert cluster.sql("SELECT name, records FROM ignored_fields") == [("'maker' of items", 2)]
    assert cluster.sql("SELECT records FROM skipped_names") == [(1,)]
    assert cluster.consume("dead-letters") == []
