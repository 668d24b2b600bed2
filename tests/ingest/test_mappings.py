"""Each record goes through a topic's decoder and through a file, which must agree."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from schemas.catalogue import Item
from schemas.errors import InvalidRecordError, StreamrecError
from schemas.event import Event
from schemas.fields import wall_clock_ms
from schemas.mapping import SkippedError
from stream_app.cli.options import read_options
from stream_app.ingest.records import FileReader
from stream_app.kafka.decoding import Decoder
from stream_app.settings import Settings, load_settings

EXAMPLES = Path(__file__).parents[2] / "examples"


class Result(NamedTuple):
    events: list[Event]
    skipped: Counter[str]
    errors: list[str]

    def rows(self, *names):
        return [tuple(getattr(event, name) for name in names) for event in self.events]


@pytest.fixture
def mapped(tmp_path):
    def both_ways(settings, *records):
        decoder, lines = Decoder(settings), [json.dumps(dated(own)) for own in records]
        outcomes = [
            outcome
            for line in lines
            for outcome in decoder.events("topic", line.encode(), None, wall_clock_ms())
        ]
        result = Result(
            [each for each in outcomes if isinstance(each, Event)],
            Counter(str(each) for each in outcomes if isinstance(each, SkippedError)),
            [str(each) for each in outcomes if isinstance(each, InvalidRecordError)],
        )
        (file := tmp_path / "records.jsonl").write_text("\n".join(lines))
        reader, events = (
            FileReader(file, read_options(settings, None, None, None, "utf-8", None)),
            [],
        )
        with suppress(StreamrecError):  # a file without a valid row fails
            events = list(reader.events())
        assert events == result.events
        assert reader.tally.skipped == result.skipped
        assert reader.tally.rejected == len(result.errors)
        return result

    return both_ways


def dated(record):
    return record if "payload" in record else {"timestamp": 5} | record


def own(kind="click", **fields):
    return {"user_id": "u", "item_id": "a", "type": kind, **fields}


def test_segments_shop_calls_and_logins(mapped):
    def call(name, **properties):
        context = {"ip": "192.0.2.1", "device": {"type": "ios", "id": "secret"}}
        ids = {"userId": "u", "anonymousId": "anon", "messageId": name[-5:]}
        return {"type": "track", "event": name, "properties": properties, "context": context} | ids

    products = [{"product_id": "a", "price": 19}, {"product_id": "b", "price": 3.5}]
    result = mapped(
        load_settings(EXAMPLES / "segment.toml"),
        call("Product Viewed", product_id="a"),
        call("Product Added", product_id="a", price=19),
        call("Order Completed", value=22.5, products=products),
        {"type": "identify", "userId": "u", "anonymousId": "anon"},
        {
            "type": "alias",
            "timestamp": 6,
            "userId": "u",
            "previousId": "old",
            "anonymousId": "anon",
        },
        {"type": "identify", "anonymousId": "anon"},
        {"type": "identify", "userId": "u"},
    )
    assert result.rows("label", "item_id", "value", "event_id", "previous_id", "context") == [
        ("click", "a", None, "iewed", None, {"device": "ios"}),
        ("cart", "a", 19, "Added", None, {"device": "ios"}),
        ("purchase", "a", 19, "leted", None, {"device": "ios"}),
        ("purchase", "b", 3.5, "leted#2", None, {"device": "ios"}),
        ("identify", "", None, None, "anon", None),
        ("identify", "", None, None, "old", None),
    ]
    assert (result.skipped, result.errors) == ({"'identify' without two ids": 2}, [])


def test_only_a_record_in_our_shape_gets_details_without_a_path(mapped):
    details = {"value": 3, "context": {"ip": "192.0.2.1"}, "surface": "home", "list_id": "l"}
    result = mapped(
        Settings(mapping={"user_id": "who", "type": "name", "types": {"Tap": "click"}}),
        {"who": "u", "name": "Tap", "item_id": "foreign", **details, "value": "not a number"},
        own(item_id="nested", context={"page": {"url": "/"}}),
        own(item_id="ours", **details),
    )
    assert result.rows("item_id", *details) == [
        ("foreign", None, None, None, None),
        ("nested", None, None, None, None),
        ("ours", *details.values()),
    ]


def test_the_word_skip_drops_a_record_unless_it_clearly_means_the_type(mapped):
    types = {"Ping": "skip", "Noise": "ignore", "Track Skipped": "skip", "Next": {"type": "skip"}}
    records = [own(name, item_id=name) for name in (*types, "skip")]
    result = mapped(Settings(mapping={"types": types}), *records)
    assert result.rows("item_id", "label") == [
        (name, "skip") for name in ("Track Skipped", "Next", "skip")
    ]
    assert result.skipped == {"'Ping'": 1, "'Noise'": 1}


@pytest.mark.parametrize(("word", "rows"), [("skip", [("skip",)]), ("ignore", [])])
def test_a_short_play_is_a_skip_or_nothing(mapped, word, rows):
    settings = Settings(mapping={"min_watch_ms": 30_000, "short_play": word})
    assert mapped(settings, own("play", watch_ms=900)).rows("label") == rows


def test_a_declared_type_is_a_target_and_an_undeclared_one_is_refused(mapped):
    mapping = {"value": "stars", "types": {"Rated": "Rating"}}
    settings = Settings(mapping=mapping, types={"rating": {"signal": "positive"}})
    assert mapped(settings, own("Rated", stars=4)).rows("label", "value") == [("rating", 4)]
    with pytest.raises(StreamrecError, match=r"mapping.types.Rated: .* no \[types.rating\]"):
        Decoder(Settings(mapping=mapping))


def test_an_items_nested_fields_are_counted():
    decoder = Decoder(Settings())
    (item,) = decoder.items(None, b'{"item_id": "a", "price": 3, "maker": {"id": 1}}')
    assert item.attributes == {"price": 3}
    assert decoder.take_ignored_in_catalogue() == {"'maker' of items": 1}


TEN_AM = 1_709_287_200_000  # on 2024-03-01


def change(operation, row):
    sides = {"before": row, "after": None} if operation == "d" else {"before": None, "after": row}
    return {"schema": {}, "payload": {"op": operation, **sides, "ts_ms": 7, "source": {}}}


def test_ga4(mapped):
    def row(name, *items, **fields):
        return {
            "event_date": "20240301",
            "event_timestamp": f"{TEN_AM}456",
            "event_name": name,
            "user_id": None,
            "user_pseudo_id": "1000.2000",
            "event_params": [{"key": "source", "value": {"string_value": "mail"}}],
            "items": [
                {"item_id": each, "price": 2.5, "item_list_name": "(not set)"} for each in items
            ],
        } | fields

    rows = [row("view_item_list", *"AB"), row("page_view"), row("login", user_id="u")]
    result = mapped(load_settings(EXAMPLES / "ga4.toml"), *rows)
    assert result.rows("user_id", "label", "item_id", "value", "surface") == [
        ("1000.2000", "impression", "A", 2.5, None),
        ("1000.2000", "impression", "B", 2.5, None),
        ("u", "identify", "", None, None),
    ]
    assert result.rows("timestamp", "context")[0] == (TEN_AM, {"source": "mail"})
    assert result.skipped == {"'page_view'": 1}


def test_snowplow(mapped):
    vendor = "com_snowplowanalytics_snowplow_ecommerce"
    common = {"domain_userid": "d", "derived_tstamp": "2024-03-01T10:00:00.000Z", "platform": "web"}
    order = {
        "event_id": "e",
        "event_name": "snowplow_ecommerce_action",
        f"unstruct_event_{vendor}_snowplow_ecommerce_action_1": {"type": "transaction"},
        f"contexts_{vendor}_product_1": [{"id": "a", "price": 3}, {"id": "b", "price": 4}],
    }
    play = {"user_id": "u", "event_name": "event", "se_action": "play", "se_label": "v"}
    records = [common | each for each in (order, play, {"event_name": "page_ping"})]
    result = mapped(load_settings(EXAMPLES / "snowplow.toml"), *records)
    assert result.rows("user_id", "label", "item_id", "value", "event_id", "timestamp") == [
        ("d", "purchase", "a", 3, "e", TEN_AM),
        ("d", "purchase", "b", 4, "e#2", TEN_AM),
        ("u", "play", "v", None, None, TEN_AM),
    ]
    assert result.skipped == {"'page_ping'": 1}


def test_personalize(mapped, read):
    settings = load_settings(EXAMPLES / "personalize.toml")
    listed = [
        {"eventType": "click", "itemId": "a", "sentAt": TEN_AM // 1000},
        {"eventType": "Watch", "properties": '{"itemId": "b"}', "sentAt": TEN_AM / 1000 + 0.5},
        {"eventType": "search"},
        {"eventType": "click"},
    ]
    result = mapped(settings, {"sessionId": "s", "eventList": listed})
    assert result.rows("user_id", "label", "item_id", "timestamp") == [
        ("s", "click", "a", TEN_AM),
        ("s", "play", "b", TEN_AM + 500),
    ]
    assert result.skipped == {"'search'": 1}
    assert result.errors == ["element 4: a click event needs an item_id"]

    text = "USER_ID,ITEM_ID,EVENT_TYPE,TIMESTAMP,EVENT_VALUE\n1,2,watch,5,0.5\n"
    (event,) = read(text, mapping=settings.mapping.compiled()).events()
    assert (event.user_id, event.item_id, event.label, event.value) == ("1", "2", "play", 0.5)
    items = [{"itemId": "a", "properties": '{"title": "A", "genres": "Folk|Jazz"}'}]
    assert Decoder(settings).items(None, json.dumps({"items": items}).encode()) == [
        Item("a", "A", ["Folk", "Jazz"])
    ]


@pytest.mark.parametrize("start", [None, "payload.after."])
def test_debeziums_events(mapped, start):
    names = {"user_id": "user_id", "item_id": "item_id", "type": "kind", "timestamp": "created_at"}
    settings = load_settings(EXAMPLES / "debezium.toml")
    if start:
        settings = Settings(mapping={field: start + name for field, name in names.items()})
    row = {"user_id": 1, "item_id": 10, "kind": "click", "created_at": TEN_AM * 1000}
    result = mapped(settings, change("c", row), change("d", row), change("t", None))
    assert result.rows("user_id", "item_id", "timestamp") == [("1", "10", TEN_AM)]
    assert result.skipped == {"a deletion": 1, "a change without a row": 1}
    assert str(*Decoder(settings).events("topic", None, 5, 5)) == "a tombstone"


def test_a_mapping_may_give_a_deletion_a_meaning(mapped):
    paths = {name: f"after.{name},before.{name}" for name in ("user_id", "item_id")}
    settings = Settings(mapping=paths | {"type": "op", "types": {"d": "dislike"}})
    record = change("d", {"user_id": 1, "item_id": 2})["payload"] | {"ts_ms": None}
    assert mapped(settings, record).rows("user_id", "label") == [("1", "dislike")]


def test_without_a_mapping_floats_nulls_and_envelopes_are_understood(mapped):
    result = mapped(
        Settings(mapping={"items": {"item_id": "sku"}}),
        own(user_id=11.0, event_id="NULL", watch_ms=float("nan")),
        change("c", own(timestamp=6)),
        own(user_id="undefined"),
        own("bought"),
    )
    assert result.rows("user_id", "event_id", "watch_ms") == [("11", None, None), ("u", None, None)]
    assert [error[:24] for error in result.errors] == [
        "user_id is a spelling of",
        "type is not one of click",
    ]


def test_null_spelled_out_gives_way_to_the_next_path(mapped):
    settings = Settings(mapping={"user_id": "login,guest", "constants": {"surface": "home"}})
    record = {"login": "null", "guest": "g", "item_id": "a", "type": "click"}
    assert mapped(settings, record).rows("user_id", "surface") == [("g", "home")]


def test_a_day_and_a_time_of_day_in_two_fields(mapped):
    settings = Settings(mapping={"timestamp": "day", "time_of_day": "at", "date_order": "dmy"})
    records = [own(item_id=day, day=day, at="10:00:00") for day in ("01/03/2024", "20240301")]
    assert mapped(settings, *records).rows("timestamp") == [(TEN_AM,)] * 2
    unordered = Decoder(Settings(mapping={"timestamp": "day"}))
    (refusal,) = unordered.events("topic", json.dumps(records[0]).encode(), 5, TEN_AM)
    assert "set mapping.date_order" in str(refusal)


def test_a_list_of_bare_ids_and_one_that_is_too_long(mapped):
    settings = Settings(mapping={"each": "shown", "item_id": "shown"})
    record = {"user_id": "u", "type": "impression", "event_id": "e" * 256}
    result = mapped(settings, record | {"shown": [1, 2]}, record | {"shown": [1] * 1001})
    assert result.rows("item_id") == [("1",), ("2",)]
    assert len(set(result.rows("event_id"))) == 2
    assert result.errors == ["shown has over 1000 elements"]
