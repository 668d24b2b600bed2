"""Events that are dated ahead, and records that come late."""

import time
from itertools import permutations

import pytest

from schemas.catalogue import Item, ItemUpdate, User
from schemas.event import Event
from schemas.event_types import EventType
from schemas.fields import wall_clock_ms
from stream_app.ingest.importer import store_events
from stream_app.store.positions import Position, Positioned

HOUR_MS = 3_600_000


def click(item, time_ms, record_ms=None, event_id=None):
    event = Event("u", item, EventType.CLICK, time_ms, event_id)
    if record_ms:
        event.arrive(record_ms)
    return event


def items_of(stores):
    return stores.events.histories(["u"])[0].item_ids


@pytest.mark.parametrize("event_id", [None, "e1"])
def test_an_event_dated_ahead_counts_at_its_arrival_and_is_still_a_repeat(stores, event_id):
    ahead = click("ahead", wall_clock_ms() + 23 * HOUR_MS, event_id=event_id)
    (stored,) = stores.events.append([ahead]).stored
    assert stored.timestamp == stores.events.newest_timestamp() <= wall_clock_ms() + 1
    time.sleep(0.005)
    assert len(stores.events.append([click("next", wall_clock_ms()), ahead]).stored) == 1
    assert items_of(stores) == ["ahead", "next"]


def test_in_a_backlog_its_arrival_is_its_records_time_if_that_can_be_believed(stores):
    sent = wall_clock_ms() - HOUR_MS
    stores.events.append(
        [
            click("ahead", sent + 23 * HOUR_MS, sent),
            click("next", sent + 1, sent + 2),
            click("through a gateway in 1970", sent + 2, 7),
        ]
    )
    assert [event.timestamp for event in stores.events.events_of("u")] == [sent, sent + 1, sent + 2]


def test_a_file_in_local_time_keeps_the_order_of_its_newest_rows(stores):
    now_ms = wall_clock_ms()
    store_events(stores.events, [click(f"i{n}", now_ms + n * HOUR_MS) for n in (3, 1, -1, 2)])
    assert items_of(stores) == ["i-1", "i1", "i2", "i3"]


@pytest.mark.parametrize("event_id", [None, "e1"])
def test_after_an_erasure_new_events_count_at_once_and_no_old_one_returns(stores, event_id):
    now_ms = wall_clock_ms()
    ahead = click("ahead", now_ms + 23 * HOUR_MS, event_id=event_id)
    unread = click("was still in the topic", now_ms + 22 * HOUR_MS, now_ms - 1)
    stores.events.append([ahead])
    for sequence in (2, 3):
        stores.erasures.forget(["u"], tombstones_due=False)
        time.sleep(0.005)
        assert stores.events.append([ahead, unread])[:3] == ([], {"u": 0}, [])
        stores.events.append([click("new", wall_clock_ms())])
        stores.events.append([ahead, unread])
        assert (items_of(stores), stores.events.histories(["u"])[0].sequence) == (["new"], sequence)


def at(offset, timestamp, partition=0, topic_id="a", topic="items"):
    return Position(topic, topic_id, partition, offset, timestamp)


@pytest.mark.parametrize(
    ("second", "wins"),
    [
        (at(4, 900), False),
        (at(5, 500), False),
        (at(6, 100), True),
        (at(9, 400, partition=1), False),
        (at(0, 600, partition=1), True),
        (at(9, 400, topic_id="b"), False),
        (at(0, 600, topic_id="b"), True),
        (at(0, 100, topic="another"), True),
    ],
)
def test_only_a_newer_record_replaces_an_item_or_a_profile(stores, second, wins):
    for title, position in (("first", at(5, 500)), ("second", second)):
        stores.catalogue.apply_item_records([Positioned(Item("i", title), position)])
        stores.catalogue.apply_user_records([Positioned(User("u", {"n": title}), position)])
    expected = "second" if wins else "first"
    assert stores.catalogue.titles(["i"]) == {"i": expected}
    assert stores.catalogue.users(["u"]) == [User("u", {"n": expected})]


def test_whole_and_partial_records_add_up_alike_in_any_order_and_when_replayed(stores):
    orders = list(permutations(range(4)))
    for number, order in enumerate(orders):
        item_id = f"i{number}"
        in_time = [
            ItemUpdate(item_id, {"creator": "replaced by the whole record"}),
            Item(item_id, "Titel", ["Folk"]),
            ItemUpdate(item_id, {"available": False, "title": "Tilte"}),
            ItemUpdate(item_id, {"title": "Title"}),
        ]
        for place in (*order, *order):
            position = at(0, 100 + place, partition=place)
            stores.catalogue.apply_item_records([Positioned(in_time[place], position)])
        assert stores.catalogue.items([item_id]) == [
            Item(item_id, "Title", ["Folk"], available=False)
        ], order


def test_without_topic_ids_a_later_time_also_wins():
    old = at(5, 500, topic_id=None)
    assert at(0, 600, topic_id=None).is_after(old)
    assert not at(4, 400, topic_id=None).is_after(old)


def test_neither_an_unchanged_record_nor_an_import_lets_an_old_one_in(stores):
    catalogue, withdrawn = stores.catalogue, Item("i", available=False)
    catalogue.apply_item_records([Positioned(withdrawn, at(1, 100))])
    catalogue.apply_item_records([Positioned(withdrawn, at(3, 300))])
    catalogue.apply_item_records([Positioned(Item("i"), at(2, 200))])
    assert catalogue.items(["i"]) == [withdrawn]
    catalogue.upsert_items([Item("i", "from a file")])
    catalogue.apply_item_records([Positioned(withdrawn, at(3, 300))])
    assert catalogue.titles(["i"]) == {"i": "from a file"}
    catalogue.apply_item_records([Positioned(withdrawn, at(4, 400))])
    assert catalogue.items(["i"]) == [withdrawn]


def test_an_erased_profile_does_not_return_with_a_replay_that_is_dated_ahead(stores):
    record = Positioned(User("u", {"country": "DE"}), at(1, wall_clock_ms() + HOUR_MS))
    stores.catalogue.apply_user_records([record])
    stores.erasures.forget(["u"], tombstones_due=False)
    stores.catalogue.apply_user_records([record])
    assert stores.events.user_count() == 0
