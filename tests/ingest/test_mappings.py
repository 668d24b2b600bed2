"""Each record goes through a topic's decoder and through a file, which must agree."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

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
        decoder, lines = Decoder(settings), [json.dumps({"timestamp": 5} | own) for own in records]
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
    item = decoder.item(b'{"item_id": "a", "price": 3, "maker": {"id": 1}}')
    assert item.attributes == {"price": 3}
    assert decoder.take_ignored_in_catalogue() == {"'maker' of items": 1}
