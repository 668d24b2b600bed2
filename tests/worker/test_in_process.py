"""What is hard to see from outside a worker."""

import asyncio
import json
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.rules.catalogue import Change
from engine.rules.resting import REST_MS
from schemas import limits
from schemas.catalogue import Item
from schemas.dead_letter import DeadLetter
from schemas.errors import InvalidRecordError
from schemas.event import Event
from schemas.event_types import EventType
from schemas.fields import wall_clock_ms
from schemas.mapping import SkippedError
from stream_app.kafka.decoding import Decoder
from stream_app.kafka.records import dead_letter_record
from stream_app.live import health
from stream_app.live.context import Context
from stream_app.live.follower import Follower
from stream_app.settings import Settings, load_settings
from stream_app.store.stores import Stores
from stream_app.store.tables import unchecked_lists
from stream_app.store.unchecked import Sender
from stream_app.worker.batch import BatchProcessor
from stream_app.worker.event_path import latency_ms
from tests.support.checks import event
from tests.worker.test_own_topics import SEGMENT, track

NOW = 1_800_000_000_000
SENDER = Sender("worker", "lists", 1, 0)


def records(*messages):
    values = (each if isinstance(each, bytes) else json.dumps(each).encode() for each in messages)
    return [
        SimpleNamespace(topic="t", partition=0, offset=0, timestamp=5000, key=b"\xff", value=each)
        for each in values
    ]


def worker_on(settings):
    context = Context(settings, Stores(settings, create=True), health.Health())
    asyncio.run((follower := Follower(context, "worker")).catch_up())
    return context, follower, BatchProcessor(context, Decoder(settings))


def sequences(lists):
    return {key.decode(): json.loads(value)["sequence"] for key, value in lists.records}


def test_an_erasure_empties_the_caches_and_the_files(site, trained):
    trained.install(site)
    context, follower, processor = worker_on(Settings(**site.settings))
    batch = records(event("erase-me", "t1"), event("u2", "t1"))
    processor.process(batch, SENDER)
    context.stores.erasures.forget(["erase-me"], tombstones_due=False)
    asyncio.run(follower.apply_erasures())
    assert list(sequences(processor.process(batch, SENDER).lists)) == ["u2"]
    assert context.histories.user_ids() == ["u2"]
    context.stores.unchecked.replace(SENDER, [])
    context.stores.database.scrub()
    assert b"erase-me" not in b"".join(
        each.read_bytes() for each in (site.folder / "home").glob("*.db*")
    )


def test_a_flooding_user_is_stored_whole_and_scored_apart_on_their_latest_events(
    store_settings, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_HISTORY_EVENTS", 50)
    context, _, processor = worker_on(store_settings)
    flood = [
        event("bot", f"i{n}", "click" if n else "dislike", timestamp=1000 + n) for n in range(200)
    ]
    assert sequences(processor.process(records(*flood[:40]), SENDER).lists) == {"bot": 40}
    for part in (flood[40:120], flood[120:]):
        lists = processor.process(records(*part, event("person", "i")), SENDER).lists
        assert (sequences(lists), lists.revisions["bot"]) == ({"person": 1}, -1)
    assert sequences(processor.current_lists({"bot": 200})) == {"bot": 200}
    assert context.histories.peek("bot").item_ids == ["i0", *(f"i{n}" for n in range(151, 200))]
    assert len(context.stores.events.events_of("bot")) == 200


def test_a_record_without_a_time_adds_nothing_to_the_latency():
    timeless, recent = (SimpleNamespace(timestamp=each) for each in (-1, wall_clock_ms() - 5000))
    assert latency_ms([timeless], 0.25) == 250
    assert 5000 <= latency_ms([timeless, recent], 0.25) < 60_000


def test_a_swap_is_not_spoilt_by_catalogue_changes_while_it_loads(site, trained):
    stores = trained.install(site, versions=2)
    context, follower, processor = worker_on(Settings(**site.settings))

    async def swap_among_changes():
        swapping, number = asyncio.create_task(follower.apply_plan()), 0
        while not swapping.done():
            number += 1
            restricted = Item(f"t{number % 300}", restrictions={"plan": [str(number)]})
            changes = [Change(restricted.item_id, restricted)] if number % 300 >= 50 else []
            await context.between_batches(context.recommender.update_catalogue, changes)
        return number

    stores.deployments.want("test", "promote", lambda state: state.active.promoted(2))
    changed = {f"t{n % 300}" for n in range(asyncio.run(swap_among_changes()) + 1) if n % 300 >= 50}
    ((_, published),) = processor.process(records(event("u2", "t1")), SENDER).lists.records
    listed = {each["item_id"] for each in json.loads(published)["items"]}
    assert (json.loads(published)["model_version"], len(listed)) == ("2", 20)
    assert changed and not listed & changed


awkward = st.sampled_from(
    [
        None,
        True,
        "",
        "\0",
        "\ud800",
        "NaN",
        "1e999",
        10**400,
        -1,
        2**63,
        1e308,
        float("nan"),
        "x" * 300,
        "9999-12-31",
        [],
        {},
    ]
)
anything = st.recursive(
    awkward | st.text(max_size=5) | st.integers(),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["0", "product_id", "position"]), inner)
    ),
    max_leaves=4,
)
PLACES = [
    "userId",
    "event",
    "messageId",
    "timestamp",
    "properties",
    "asset_id",
    "position",
    "total_length",
    "products",
    "watch_ms",
]


@settings(max_examples=600)
@given(st.dictionaries(st.sampled_from(PLACES), anything, max_size=2))
def test_the_mapping_gives_a_storable_event_a_skip_or_a_dead_letter(changes):
    properties = {"asset_id": "v", "position": 45} | changes
    (record,) = records(
        track("Video Content Completed", 1, userId="u", properties=properties) | changes
    )
    decoded = MAPPED.events("t", record.value, 5, NOW)[0]
    if isinstance(decoded, InvalidRecordError):
        assert json.loads(dead_letter_record(record, decoded)[1])["cause"]
    elif isinstance(decoded, SkippedError):
        assert str(decoded)
    else:
        texts = (decoded.user_id, decoded.item_id, decoded.event_id or "x")
        assert all(0 < len(each) <= 256 and "\0" not in each and each.encode() for each in texts)
        assert 0 <= decoded.timestamp <= NOW + limits.MAX_FUTURE_MS
        assert all(
            0 <= (each or 0) <= limits.MAX_DURATION_MS
            for each in (decoded.watch_ms, decoded.duration_ms)
        )


MAPPED = Decoder(load_settings(SEGMENT))


@pytest.mark.parametrize(
    "value",
    [
        b"[" * 200_000,
        b'{"a":' * 50_000,
        b" " * 10**6,
        b"\xff\xfe{",
        b"null",
        b"",
        b'{"userId": 1e999}',
    ],
    ids=range(7),
)
def test_a_hostile_record_becomes_a_bounded_dead_letter_that_can_be_sent_again(value):
    (record,) = records(value)
    (refusal,) = MAPPED.events("t", value, 5, NOW)
    assert isinstance(refusal, InvalidRecordError)
    letter = DeadLetter.of(record, refusal)
    assert len(dead_letter_record(record, refusal)[1]) < 200_000
    assert letter.truncated or letter.value == value


def test_an_impression_publishes_a_list_only_if_its_item_now_rests(site, trained):
    trained.install(site, with_events=False)
    context, _, processor = worker_on(Settings(**site.settings))

    def published(*events):
        lists = processor.process(records(*events), SENDER).lists
        return [[item["item_id"] for item in json.loads(own)["items"]] for _, own in lists.records]

    ((best, *_),) = published(event("u", "t1", timestamp=1))
    shown = [event("u", best, "impression", timestamp=second) for second in range(2, 7)]
    assert published(*shown[:4]) == []
    context.stores.unchecked.replace(SENDER, [])
    for _ in ("first", "replayed"):
        (items,) = published(shown[4])
        assert (len(items), best in items) == (20, False)
    with context.stores.database.reading() as connection:
        assert set(connection.scalars(sa.select(unchecked_lists.c.user_ids))) == {'["u"]'}
    assert published(event("u", "t1", "impression", timestamp=7)) == []

    def recommended():
        return [item["item_id"] for item in site.json("recommend", "u")[0]["items"]]

    assert best not in recommended()
    context.stores.events.append([Event("another", "t1", EventType.CLICK, 6000 + REST_MS)])
    assert best in recommended()
