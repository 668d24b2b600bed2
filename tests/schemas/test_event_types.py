import json

import msgspec
import pytest

from schemas.catalogue import merge_items, parse_item
from schemas.errors import InvalidRecordError, StreamrecError
from schemas.event import decode_event
from schemas.event_types import EventType
from stream_app.settings import load_settings

NOW = 1_700_000_000_000
DECLARED = """
[types.Share]
signal = "positive"
[types.rating]
signal = "positive"
negative_below = 3
[types.hover]
signal = "neutral"
"""


@pytest.fixture
def settings_of(tmp_path):
    def load(text):
        (tmp_path / "settings.toml").write_text(text)
        return load_settings(tmp_path / "settings.toml")

    return load


@pytest.fixture
def event(settings_of):
    types = settings_of(DECLARED).event_types

    def decode(**fields):
        record = {"user_id": "u", "item_id": "i", "type": "click"} | fields
        return decode_event(json.dumps(record).encode(), NOW, NOW, types)

    decode.types = types
    return decode


@pytest.mark.parametrize(
    ("fields", "kind", "label"),
    [
        ({"type": "Purchase", "value": 19.9}, EventType.PURCHASE, "purchase"),
        ({"type": "SHARE"}, EventType.POSITIVE, "share"),
        ({"type": "rating", "value": "2.5"}, EventType.NEGATIVE, "rating"),
        ({"type": "rating", "value": 3}, EventType.POSITIVE, "rating"),
        ({"type": "rating"}, EventType.POSITIVE, "rating"),
        ({"type": "hover"}, EventType.NEUTRAL, "hover"),
    ],
)
def test_a_declared_type_has_its_signal_and_keeps_its_name(event, fields, kind, label):
    parsed = event(**fields, context={"tv": True, "zone": 3.0, "x": None}, surface="home")
    assert (parsed.type, parsed.label) == (kind, label)
    assert parsed.context == {"tv": "true", "zone": "3"}
    assert decode_event(msgspec.json.encode(parsed.to_message()), 0, NOW, event.types) == parsed


def test_two_declared_types_at_one_moment_are_two_events(event):
    assert event(type="share").natural_key != event(type="rating").natural_key
    assert event(type="rating", value=1).natural_key == event(type="rating", value=5).natural_key


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"type": "positive"}, "type is not one of click, .* share, rating, hover"),
        ({"value": "five"}, "value is not a number"),
        ({"value": "nan"}, "value is not a number"),
        ({"value": 1e16}, "value is not a number from -1e\\+15"),
        ({"context": {str(n): "x" for n in range(17)}}, "length <= 16.*context"),
        ({"context": {"a": "x" * 257}}, "length <= 256.*context"),
        ({"context": {"a": {"b": 1}}}, "got `object`.*context"),
        ({"context": {"a": "\0"}}, "NUL"),
        ({"surface": "x" * 257}, "length <= 256.*surface"),
        ({"type": "identify"}, "needs a previous_id"),
    ],
)
def test_a_field_past_its_limit_is_refused_with_the_cause(event, fields, cause):
    with pytest.raises(InvalidRecordError, match=cause):
        event(**fields)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[types.score]\nsignal = "positive"', "already has a meaning"),
        ('[types."a b"]\nsignal = "positive"', "cannot name a type"),
        ('[types.share]\nsignal = "good"', "types.share.signal"),
        ("[weights]\nshare = 0.1", r"no \[types.share\]"),
        (DECLARED + "[weights]\nhover = 0.1", "not a positive type"),
        (DECLARED + "[weights]\nshare = 9", "weights.share"),
        ('[retention]\nshare = "1d"', r"no \[types.share\]"),
    ],
)
def test_a_wrong_declaration_is_named(settings_of, text, cause):
    with pytest.raises(StreamrecError, match=cause):
        settings_of(text)


def test_an_items_other_fields_are_attributes_that_a_partial_record_changes_one_by_one():
    fields = {"price": 9.5, "brand": "a", "sizes": ["s", 40], "new": True, "attributes": "x"}
    whole = parse_item({"item_id": 1, "description": "Warm.", "meta": {"a": 1}} | fields)
    assert whole.attributes == fields | {"sizes": ["s", "40"]}
    assert parse_item(whole.to_message()) == whole
    update = parse_item({"item_id": 1, "price": 8, "brand": None, "partial": True})
    (merged,) = merge_items([whole, update])
    assert (merged.description, merged.attributes) == ("Warm.", whole.attributes | {"price": 8})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"description": "x" * 32_769}, "description"),
        ({"embedding": [0.5] * 4097}, "embedding"),
        ({"embedding": [float("nan")]}, "NaN"),
        ({"note": "x" * 32_769}, "attribute 'note'"),
        ({str(n): n for n in range(257)}, "over 256 attributes"),
    ],
)
def test_an_item_past_a_limit_is_refused(fields, cause):
    with pytest.raises(InvalidRecordError, match=cause):
        parse_item({"item_id": 1} | fields)
