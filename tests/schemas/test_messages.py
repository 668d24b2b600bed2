import json
from types import SimpleNamespace

import jsonschema
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas import json_schemas
from schemas.catalogue import Item, User
from schemas.dead_letter import DeadLetter
from schemas.errors import InvalidRecordError
from schemas.event import Event, decode_event
from schemas.event_types import EventType
from schemas.limits import DEAD_LETTER_PAYLOAD_BYTES
from stream_app.kafka.decoding import Decoder
from stream_app.settings import Settings


def only(outcomes):
    (outcome,) = outcomes
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def decode_item(payload):
    return only(Decoder(Settings()).items(None, payload))


def decode_user(payload):
    return only(Decoder(Settings()).users(None, payload))


NOW = 1_800_000_000_000
NEW_YEAR = 1_767_225_600_000
CLICK = {"user_id": "u", "item_id": "i", "type": "click", "timestamp": NEW_YEAR}


def decoded(record_ms=None, **changes):
    return decode_event(json.dumps(CLICK | changes).encode(), record_ms, NOW)


def test_checked_in_json_schemas_are_current():
    checked_in = {path.name: path.read_bytes() for path in json_schemas.FOLDER.iterdir()}
    assert checked_in == json_schemas.generate(), "run `make schemas`"


def test_event_schema_accepts_an_event_and_refuses_one_without_a_user():
    schema = json.loads((json_schemas.FOLDER / "event.json").read_text())
    jsonschema.validate(CLICK, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"type": "click"}, schema)


@pytest.mark.parametrize(
    "written",
    [
        NEW_YEAR,
        NEW_YEAR // 1000,
        NEW_YEAR / 1000,
        str(NEW_YEAR),
        "1767225600.0",
        "2026-01-01",
        "2026-01-01 00:00:00",
        "2026-01-01t00:00:00z",
        "2026-01-01T01:00:00.000+01:00",
    ],
)
def test_every_spelling_of_a_time_gives_the_same_milliseconds(written):
    assert decoded(timestamp=written).timestamp == NEW_YEAR


def test_lenient_fields_come_back_in_one_spelling():
    event = decoded(
        user_id=7, item_id=10**25, type="FavORite", watch_ms="41.6", event_id=3, more=[1]
    )
    assert event == Event("7", str(10**25), EventType.FAVOURITE, NEW_YEAR, "3", 42)


def test_an_event_without_a_time_takes_the_records():
    assert decoded(record_ms=5, timestamp=None).timestamp == 5


def test_only_a_refresh_needs_no_item():
    assert decoded(type="refresh", item_id=None).item_id == ""
    with pytest.raises(InvalidRecordError, match="needs an item_id"):
        decoded(item_id=None)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"user_id": ""}, "user_id"),
        ({"user_id": "x" * 257}, "user_id"),
        ({"user_id": 10**300}, "user_id"),
        ({"user_id": True}, "user_id"),
        ({"item_id": "a\0b"}, "item_id contains a NUL"),
        ({"event_id": "\0"}, "event_id contains a NUL"),
        ({"type": "buy"}, "type is not one of"),
        ({"timestamp": NOW + 86_400_001}, "future"),
        ({"timestamp": 10**400}, "timestamp"),
        ({"timestamp": -1}, "since 1970"),
        ({"timestamp": "nan"}, "since 1970"),
        ({"timestamp": "0001-01-01T00:00+05:00"}, "since 1970"),
        ({"timestamp": "soon"}, "ISO 8601"),
        ({"timestamp": None}, "no timestamp"),
        ({"watch_ms": 2**31}, "watch_ms"),
        ({"duration_ms": "long"}, "duration_ms"),
        ({"more": "x" * 300_000}, "over the limit"),
    ],
)
def test_an_invalid_event_names_its_cause(changes, cause):
    with pytest.raises(InvalidRecordError, match=cause):
        decoded(**changes)


@pytest.mark.parametrize(
    "decode", [lambda raw: decode_event(raw, 0, NOW), decode_item, decode_user]
)
@pytest.mark.parametrize(
    "payload",
    [
        None,
        b"",
        b"null",
        b"[1]",
        b"{",
        b'{"user_id": "\xff", "item_id": "\xff"}',
        b'{"a":' + b"[" * 100_000,
        b'{"user_id": "\\ud800", "item_id": "\\ud800", "type": "click"}',
    ],
    ids=lambda payload: repr(payload)[:20],
)
def test_a_broken_payload_is_an_invalid_record(decode, payload):
    with pytest.raises(InvalidRecordError):
        decode(payload)


@given(st.integers(0, NOW))
def test_an_event_survives_the_wire_at_any_time(timestamp):
    event = Event("u", "i", EventType.PLAY, timestamp, "e", 1, 2)
    assert decode_event(msgspec.json.encode(event.to_message()), None, NOW) == event


def test_items_and_users_are_normalised():
    item = decode_item(b'{"item_id": 1, "categories": "a", "restrictions": {"tier": [1, "b"]}}')
    assert item == Item("1", categories=["a"], restrictions={"tier": ["1", "b"]})
    user = decode_user(b'{"user_id": 1, "age": 25, "paid": true, "city": null}')
    assert user == User("1", {"age": "25", "paid": "true"})
    with pytest.raises(InvalidRecordError, match="attribute 'tags'"):
        decode_user(b'{"user_id": 1, "tags": "%s"}' % (b"x" * 2000))


def test_a_dead_letter_is_bounded_json_whatever_the_payload():
    place = {"topic": "t", "partition": 1, "offset": 2, "timestamp": 3, "key": None}
    letter = DeadLetter.of(
        SimpleNamespace(**place, value=b"\xff" + b"x" * 10**6), InvalidRecordError("why")
    )
    read = json.loads(msgspec.json.encode(letter))
    assert read["payload"] == "\\xff" + "x" * (DEAD_LETTER_PAYLOAD_BYTES - 1)
    assert (read["cause"], read["truncated"]) == ("why", True)


def test_ignored_fields_are_counted_and_spoil_no_event():
    decoder, event = Decoder(Settings()), b'{"user_id": "u", "item_id": "i", "type": "click", %s}'
    for rest in (b'"price": 1, "a\\u0000": 1', b'"price": [2], "unset": null', b'"\xff": 1'):
        assert decoder.events("t", event % rest, 5, 5)[0].item_id == "i"
    assert decoder.take_ignored() == {"'price'": 2, "'a\\x00'": 1}
    assert not decoder.take_ignored()
