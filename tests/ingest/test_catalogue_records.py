"""Items, users and their tombstones in other systems' shapes, as JSON and as Avro."""

import io
import json
import struct
from decimal import Decimal

import fastavro
import pytest

from schemas.catalogue import Item, ItemUpdate, User
from schemas.errors import InvalidRecordError
from stream_app.kafka import avro
from stream_app.kafka.decoding import Decoder
from stream_app.settings import Settings, load_settings
from tests.ingest.test_mappings import EXAMPLES, TEN_AM, change
from tests.support.servers import http_server

DEBEZIUM = load_settings(EXAMPLES / "debezium.toml")
WITHDRAWN = [Item("5", available=False)]


def encoded(record):
    return json.dumps(record).encode()


def record_of(**fields):
    listed = [{"name": name, "type": kind} for name, kind in fields.items()]
    return {"type": "record", "name": "Row", "fields": listed}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


class Registry:
    def __init__(self):
        self.schemas, self.requests = [], []

    def answer(self, path, headers, body):
        self.requests.append(path)
        number = int(path.partition("?")[0].rpartition("/")[2])
        if number > len(self.schemas):
            return 404, {"error_code": 40403, "message": "no such schema"}
        return 200, {"schema": json.dumps(self.schemas[number - 1])}

    def framed(self, schema, value, written_as=None):
        """`written_as` is a schema with the same bytes, for values that a writer would refuse."""
        self.schemas.append(schema)
        fastavro.schemaless_writer(body := io.BytesIO(), written_as or schema, value)
        return struct.pack(">bI", 0, len(self.schemas)) + body.getvalue()

    def decoder(self, **settings):
        return Decoder(Settings(schema_registry_url=self.url, **settings))


@pytest.fixture(scope="module")
def registry():
    stand_in = Registry()
    with http_server(stand_in.answer) as stand_in.url:
        yield stand_in


def test_debeziums_items_and_users_from_a_topic_and_from_a_file(read):
    row = {
        "id": 5,
        "name": "Up",
        "available": 1,
        "price": 9.5,
        "sizes": '["S"]',
        "maker": {"id": 1},
    }
    records = [change("c", row), change("u", row)["payload"], change("d", {"id": 5})]
    item = Item("5", "Up", attributes={"price": 9.5, "sizes": ["S"]})
    decoder = Decoder(DEBEZIUM)
    assert [decoder.items(None, encoded(each)) for each in records] == [[item], [item], WITHDRAWN]
    assert decoder.take_ignored_in_catalogue() == {"'maker' of items": 2}
    mapping = DEBEZIUM.mapping.items.compiled("items")
    reader = read(json.dumps(records), "items.json", item_mapping=mapping)
    assert list(reader.item_records()) == [item, item, *WITHDRAWN]

    user = {"id": 1, "country": "NA", "email": "ann@example.com"}
    assert decoder.users(None, encoded(change("c", user))) == [User("1", {"country": "NA"})]
    assert decoder.users(None, encoded(change("d", user))) == [User("1")]
    assert decoder.take_ignored_in_catalogue() == {"'email' of users": 1}


@pytest.mark.parametrize(
    "mapping", [{}, {"item_id": "payload.after.item_id", "title": "payload.after.title"}]
)
def test_an_envelope_needs_no_path_and_may_have_one(mapping):
    decoder, row = Decoder(Settings(mapping={"items": mapping})), {"item_id": 5, "title": "Up"}
    assert decoder.items(None, encoded(change("c", row))) == [Item("5", "Up")]
    assert decoder.items(None, encoded(change("d", row))) == WITHDRAWN
    assert decoder.items(None, encoded(row | {"__deleted": "true"})) == WITHDRAWN
    assert decoder.items(b'{"item_id": 5}', encoded(change("d", None))) == WITHDRAWN
    assert not decoder.take_ignored_in_catalogue()


def test_a_list_of_prices_updates_each_item_in_part():
    mapping = {
        "each": "rows",
        "item_id": "sku",
        "price": "cost.net",
        "constants": {"partial": True},
    }
    decoder = Decoder(Settings(mapping={"items": mapping}))
    rows = [{"sku": "a", "cost": {"net": 1}}, {"sku": "b", "cost": {"net": 2}}]
    assert decoder.items(None, encoded({"rows": rows})) == [
        ItemUpdate("a", {"price": 1}),
        ItemUpdate("b", {"price": 2}),
    ]
    assert "item_id twice" in str(*decoder.items(None, encoded({"rows": rows * 2})))


@pytest.mark.parametrize(
    "key",
    [
        b"5",
        b'"5"',
        b'{"item_id": 5}',
        b'{"shop": 1, "id": "5"}',
        b'{"schema": {}, "payload": {"id": 5}}',
        b'{"schema": {}, "payload": 5}',
        b"Struct{id=5}",
        struct.pack(">i", 5),
        struct.pack(">q", 5),
        ("long", 5),
        ("string", "5"),
        (record_of(id="int"), {"id": 5}),
    ],
)
def test_a_tombstone_withdraws_its_item_however_the_key_is_written(registry, key):
    key = registry.framed(*key) if isinstance(key, tuple) else key
    assert registry.decoder(mapping=DEBEZIUM.mapping).items(key, None) == WITHDRAWN


@pytest.mark.parametrize(
    ("key", "mapping", "expected"),
    [
        (b"abcd", {}, "abcd"),
        (b"abcd", {"key_format": "integer"}, "1633837924"),
        (b'"5"', {"key_format": "text"}, '"5"'),
        (b'{"sku": 5}', {}, "5"),
        (b'{"shop": 1, "sku": 5}', {"key": "sku"}, "5"),
        (b'{"row": 5}', {"item_id": "sku"}, None),
        (b'{"item_id": [5]}', {}, None),
        (b"\0\0\0\0\x01\n", {}, None),
    ],
)
def test_an_unclear_key_withdraws_no_phantom(key, mapping, expected):
    (outcome,) = Decoder(Settings(mapping={"items": mapping})).items(key, None)
    assert (None if isinstance(outcome, InvalidRecordError) else outcome.item_id) == expected


def test_an_unused_avro_field_spoils_no_record(registry):
    used = {"user_id": "string", "item_id": "string", "type": "string"}
    odd = {
        "until": (logical("long", "timestamp-millis"), "long", 2**62),
        "born": (logical("int", "date"), "int", -(10**6)),
        "token": (logical("string", "uuid"), "string", "none"),
        "note": ("string", "bytes", b"\xff"),
        "picture": ("bytes", "bytes", b"\x89\0"),
        "tags": ({"type": "array", "items": "bytes"},) * 2 + ([b"\xff"],),
        "price": (logical("bytes", "decimal", precision=4, scale=2),) * 2 + (Decimal("19.90"),),
        "timestamp": (logical("long", "timestamp-nanos"), "long", TEN_AM * 10**6),
    }
    schema, written_as, values = ({name: own[n] for name, own in odd.items()} for n in range(3))
    values |= {"user_id": "u", "item_id": "é", "type": "click"}
    payload = registry.framed(record_of(**used, **schema), values, record_of(**used, **written_as))
    decoder = registry.decoder()
    (event,), (item,) = decoder.events("topic", payload, 5, TEN_AM), decoder.items(None, payload)
    assert (event.item_id, event.timestamp, item.field("price")) == ("é", TEN_AM, 19.9)
    assert decoder.users(None, payload)[0].user_id == "u"
    assert "'picture' of items" in decoder.take_ignored_in_catalogue()
    (refusal,) = registry.decoder(mapping={"item_id": "note"}).events("topic", payload, 5, TEN_AM)
    assert "got `bytes`" in str(refusal)


def test_an_unknown_schema_is_asked_for_once_in_a_while(registry, monkeypatch):
    def requests_for_three_records():
        decoder, before = registry.decoder(), len(registry.requests)
        for _ in range(3):
            (refusal,) = decoder.events("topic", struct.pack(">bIb", 0, 999, 0), 5, 5)
            assert str(refusal) == "the registry has no schema 999"
        return len(registry.requests) - before

    assert requests_for_three_records() == 1
    monkeypatch.setattr(avro, "_REFUSAL_SECONDS", 0)
    assert requests_for_three_records() == 3
