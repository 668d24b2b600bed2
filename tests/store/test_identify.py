"""Joining ids, in both databases."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from schemas.fields import wall_clock_ms
from stream_app.store import block_sizes, links, tables
from stream_app.store.links import Outcome
from stream_app.store.stores import Stores
from stream_app.store.writer import JOINED
from tests.store.plain_store import (
    assert_counters_add_up,
    assert_holds,
    click,
    identify,
    items_of,
    same_event,
)
from tests.store.test_blocks import WORKER, expire_until


def outcomes(stores, *events):
    return [outcome for _, outcome in stores.events.append(events).identified]


def sequence_of(stores, any_id):
    return stores.events.histories([any_id])[0].sequence


def everything_stored(stores):
    with stores.database.reading() as connection:
        return str([connection.execute(sa.select(e)).all() for e in tables.metadata.sorted_tables])


def test_two_histories_become_one_that_either_id_adds_to_and_reads(stores):
    before = [click("anon", "a", 1), click("alice", "b", 2), click("anon", "c", 3)]
    stores.events.append(before)
    joined = stores.events.append([identify("alice", "anon", 4)])
    assert (joined.due, joined.revisions) == (["alice", "anon"], {"alice": 4, "anon": JOINED})
    later = stores.events.append([click("anon", "d", 5)])
    assert (later.stored, later.due) == ([click("alice", "d", 5)], ["alice"])
    for history in stores.events.histories(["anon", "alice"]):
        assert (history.user_id, history.item_ids, history.sequence) == ("alice", list("abcd"), 5)
    assert (stores.events.user_ids("", 9), stores.events.user_count()) == (["alice"], 1)

    replayed = [*before, identify("alice", "anon", 4), click("alice", "a", 1)]
    again = stores.events.append(replayed)
    assert (again.stored, again.due, sequence_of(stores, "alice")) == ([], ["alice", "anon"], 5)


def test_the_sequence_passes_one_that_counts_events_which_are_gone(stores):
    stores.events.append([click("anon", f"i{n}", 1) for n in range(5)] + [click("alice", "a", 0)])
    assert expire_until(stores, "click", 10**6) == 5
    stores.events.append([identify("alice", "anon"), click("alice", "a", 0)])
    assert sequence_of(stores, "alice") == 6


def test_a_chain_has_one_end_in_any_order_and_a_cycle_changes_nothing(stores):
    for number, order in enumerate(permutations(range(4))):
        a, b, c = (f"{name}{number}" for name in "abc")
        steps = [click(a, "x", 1), identify(b, a, 2), click(b, "y", 3), identify(c, b, 4)]
        for place in order:
            stores.events.append([steps[place]])
        cycles = identify(a, c, 5), identify(a, b, 5), identify(c, c, 5)
        assert outcomes(stores, *cycles) == [Outcome.REPEATED] * 3
        found = {(each.user_id, *each.item_ids) for each in stores.events.histories([a, b, c])}
        assert found == {(c, "x", "y")}


def test_a_shared_device_keeps_two_people_apart_in_any_order(stores):
    for number, order in enumerate(permutations(range(4))):
        alice, bob, tv = (f"{name}{number}" for name in ("alice", "bob", "tv"))
        steps = [
            [click(tv, "before", 1), click(alice, "hers", 3)],
            [identify(alice, tv, 2)],
            [identify(bob, tv, 5)],
            [click(bob, "his", 6), click(tv, "anyone's", 7)],
        ]
        for place in (*order, *order[:2]):
            stores.events.append(steps[place])
        found = [each.item_ids for each in stores.events.histories([alice, bob, tv])]
        assert found == [["before", "hers"], ["his"], ["anyone's"]], order
    assert_counters_add_up(stores)


def test_two_known_users_and_too_many_ids_are_refused(stores, monkeypatch):
    monkeypatch.setattr(links, "MAX_IDS", 3)
    stores.events.append([click("alice", "hers"), click("third", "own")])
    first = identify("alice", "phone"), identify("bob", "tv"), identify("alice", "laptop")
    assert outcomes(stores, *first) == [Outcome.JOINED] * 3
    assert outcomes(stores, identify("bob", "alice", 2), identify("phone", "third", 2)) == [
        Outcome.BOTH_KNOWN,
        Outcome.TOO_MANY,
    ]
    assert outcomes(stores, identify("carol", "tv", 3), identify("tv", "new", 4)) == [
        Outcome.SHARED,
        Outcome.NOT_A_USER,
    ]
    assert [items_of(stores, each) for each in ("alice", "bob", "third")] == [["hers"], [], ["own"]]
    assert stores.events.revisions(["carol", "new"]) == {"carol": 0, "new": 0}


def test_a_history_that_is_too_long_to_move_stays_but_can_be_joined(store_settings, monkeypatch):
    monkeypatch.setattr("stream_app.store.identities.MAX_MOVED_EVENTS", 3)
    stores = Stores(store_settings, create=True)
    stores.events.append(click("everyone", item) for item in "abcd")
    assert outcomes(stores, identify("alice", "everyone"), identify("everyone", "phone")) == [
        Outcome.TOO_LONG,
        Outcome.JOINED,
    ]
    assert (items_of(stores, "alice"), items_of(stores, "phone")) == ([], list("abcd"))
    stores.database.engine.dispose()


@pytest.mark.parametrize("through", ["alice", "phone"])
def test_an_erasure_through_any_id_takes_all_and_no_replay_undoes_it(stores, through):
    ahead_ms = wall_clock_ms() + 3_600_000
    sent = [
        click("phone", "a"),
        click("phone", "ahead", ahead_ms),
        identify("alice", "phone", 2),
        identify("alice", "laptop", ahead_ms),
        click("laptop", "b", 3),
    ]
    for event in sent:
        stores.events.append([event])
    erased = stores.erasures.forget([through], tombstones_due=False)
    assert (erased.events, erased.ids) == (3, ["alice", "laptop", "phone"])
    time.sleep(0.005)
    assert stores.events.append([*sent, click("alice", "ahead", ahead_ms)]).due == []
    assert not any(each in everything_stored(stores) for each in erased.ids)

    now_ms = wall_clock_ms()
    stores.events.append([click("phone", "new", now_ms), identify("bob", "phone", now_ms)])
    stores.events.append(sent)
    assert (items_of(stores, "bob"), sequence_of(stores, "bob")) == (["new"], 4)


def test_an_erasure_through_a_shared_id_leaves_both_people_their_own(stores):
    stores.events.append(
        [click("shared-tv", "a", 1), click("alice", "hers", 3), click("bob", "his")]
    )
    stores.events.append([identify("alice", "shared-tv", 2), identify("bob", "shared-tv", 4)])
    stores.events.append([click("shared-tv", "b", 5)])
    assert stores.erasures.forget(["shared-tv"], tombstones_due=False)[1:] == (2, ["shared-tv"])
    assert [items_of(stores, each) for each in ("alice", "bob")] == [["hers"], ["his"]]
    assert "shared-tv" not in everything_stored(stores)
    assert_counters_add_up(stores)


def random_traffic(chance, count):
    """People log in on devices, some of which they share. No two records have the same time."""
    people, devices = ["ann", "bob", "cy"], [f"device{n}" for n in range(6)]
    return [
        identify(chance.choice(people), chance.choice(devices), time_ms)
        if chance.random() < 0.08
        else click(
            chance.choice(people + devices),
            f"i{time_ms}",
            time_ms,
            event_id=chance.choice([None, f"e{time_ms}"]),
        )
        for time_ms in range(1, count + 1)
    ]


def as_owned(arrived):
    """A device is its first user's, until another logs in on it."""
    logins = sorted((e.timestamp, e.user_id, e.previous_id) for e in arrived if e.previous_id)
    owned = {}
    for event in (each for each in arrived if not each.previous_id):
        own = [(time_ms, user) for time_ms, user, device in logins if device == event.user_id]
        is_shared = any(user != own[0][1] and time_ms < event.timestamp for time_ms, user in own)
        owner = own[0][1] if own and not is_shared else event.user_id
        owned.setdefault(same_event(event), replace(event, user_id=owner))
    return list(owned.values())


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_logins_events_and_replays_matches_a_plain_store(stores, monkeypatch, seed):
    monkeypatch.setattr(block_sizes, "SMALLEST", 4)
    chance, arrived, sequences = random.Random(seed), [], {}
    traffic = random_traffic(chance, 150)
    for step in range(30):
        arrived += (batch := chance.sample(traffic, chance.choice([1, 4, 16])))
        appended = stores.events.append(batch, chance.choice([None, WORKER]))
        ids = list(appended.revisions)
        assert appended.revisions == stores.events.revisions(ids)
        for history in stores.events.histories(ids):
            assert history.sequence >= sequences.get(history.user_id, 0)
            sequences[history.user_id] = history.sequence
        if step % 10 == 9:
            assert_holds(stores, as_owned(arrived))


def test_writers_that_race_over_both_ids_lose_and_double_nothing(stores, store_settings):
    traffic = random_traffic(random.Random(7), 200)

    def write(seed):
        own, shuffled = Stores(store_settings), random.Random(seed).sample(traffic, len(traffic))
        batches = [shuffled[start : start + 10] for start in range(0, len(traffic), 10)]
        stored = sum(len(own.events.append(batch, WORKER).stored) for batch in batches)
        own.database.engine.dispose()
        return stored

    expected = as_owned(traffic)
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, range(4))) == len(expected)
    for user_id in {event.user_id for event in expected}:
        assert stores.events.events_of(user_id) == [e for e in expected if e.user_id == user_id]
    assert_counters_add_up(stores)


def test_an_erasure_that_races_with_a_login_takes_both_ids_or_leaves_them_apart(stores):
    for number in range(12):
        user, device = f"user{number}", f"device{number}"
        stores.events.append([click(user, "known"), click(device, "anonymous")])
        with ThreadPoolExecutor(2) as pool:
            login = pool.submit(stores.events.append, [identify(user, device)])
            time.sleep(number / 2000)
            erased = stores.erasures.forget([user], tombstones_due=False)
        has_joined = bool(login.result().identified)
        assert erased.ids == ([device, user] if has_joined else [user])
        assert (items_of(stores, user), items_of(stores, device)) == (
            [],
            [] if has_joined else ["anonymous"],
        )
    assert_counters_add_up(stores)
