"""Live counts, and trending: what everyone takes counts, and no one user or clock does."""

import random
from collections import Counter

import numpy as np
import pytest

from engine.history.interactions import Interactions
from engine.search import live_counts as lc
from engine.search.live_successors import NEXT, LiveSuccessors
from engine.search.trending import Trending
from engine.search.trending_sample import WINDOW_EVENTS, trending_sample
from schemas.event import Event
from schemas.event_types import EventType

START, MINUTE, HOUR = 10**12, 60_000, 3_600_000


def counted(*batches, rows=500):
    live = lc.LiveCounts.empty(500)._replace(successors=LiveSuccessors.empty(500, rows))
    for batch in batches:
        users, items, times = np.array(batch, np.int64).T.copy()
        lc.count(live, users, items.astype(np.int32), times)
    return live


def shares(live, column=lc.HOUR):
    return np.exp2(live.counts[:, column] - live.counts[lc.ALL_ITEMS, column])


def strongest_successor(live, item):
    row = live.successors.row_of[item]
    return live.successors.items[row, live.successors.counts[row, NEXT, :-1].argmax()]


def crowd(count=2000, start=START):
    """Each user takes one item, and a second later the next one."""
    chance = random.Random(0)
    firsts = [(user, chance.randrange(1, 20), start + 2000 * user) for user in range(count)]
    return sorted([*firsts, *((u, i + 1, t + 1000) for u, i, t in firsts)], key=lambda row: row[2])


@pytest.mark.parametrize("column", [lc.MINUTES, lc.HOUR, lc.DAY])
def test_a_share_is_that_of_the_faded_events(column):
    rows, expected = crowd(), Counter()
    for _, item, time in rows:
        expected[item] += 0.5 ** ((rows[-1][2] - time) / lc.HALF_LIVES_MS[column])
    wanted = [expected[item] / expected.total() for item in range(1, 21)]
    np.testing.assert_allclose(shares(counted(rows), column)[1:21], wanted, rtol=0.01)


def test_a_steps_item_is_the_strongest_successor_among_more_than_fit():
    noise = [(10**6 + n, item, START + n) for n in range(200) for item in (7, 100 + n)]
    live = counted(noise, crowd(start=START + MINUTE))
    assert strongest_successor(live, 7) == 8
    assert set(range(1, 21)) <= set(live.popular.tolist())


def test_an_item_that_is_no_longer_taken_gives_up_its_row():
    earlier = [(10**6 + n, 100 + n + step, START + n) for n in range(300) for step in (0, 1)]
    live = counted(earlier, crowd(start=START + HOUR), rows=64)
    assert [strongest_successor(live, item) for item in range(1, 20)] == list(range(2, 21))
    assert np.count_nonzero(live.successors.row_of) == 63


def test_events_that_come_again_change_nothing():
    rows = crowd()
    once, twice = counted(rows), counted(rows[:3000], rows[1000:], rows)
    assert np.allclose(shares(once), shares(twice), atol=2e-3)
    assert np.allclose(once.successors.counts, twice.successors.counts, rtol=0.05, atol=0.1)


def test_a_bot_counts_for_a_few_items_once_each():
    rows = crowd()
    clicks = [(-1, 100 + n % 300, rows[-1][2] + n) for n in range(20_000)]
    bots = shares(counted(rows, clicks))[100:]
    assert np.count_nonzero(bots > 1e-6) == lc.USER_LIMIT
    assert bots.sum() < 0.02


def test_one_user_ahead_of_time_does_not_age_the_others():
    rows = crowd()
    ahead = [(-1, 100 + n, START + 10**4 * HOUR + n) for n in range(5)]
    assert shares(counted(rows[:2000], ahead, rows[2000:]), lc.MINUTES)[100:].sum() < 0.01


def test_an_item_outside_the_counts_raises():
    with pytest.raises(IndexError, match="outside"):
        counted([(1, 500, START)])


def stored_trending(stores, rows):
    stores.events.append(Event(user, item, EventType.CLICK, time) for user, item, time in rows)
    return dict(Trending(*trending_sample(stores.events.latest_interactions)))


def test_a_bots_flood_leaves_trending_to_the_others(stores):
    readers = [(f"u{n}", f"i{n % 30}", START + MINUTE * n) for n in range(300)]
    bot = [("bot", f"spam{n % 3}", START + 6 * HOUR + n) for n in range(WINDOW_EVENTS + 500)]
    assert {item[0] for item in list(stored_trending(stores, readers + bot))[:20]} == {"i"}


def test_a_crawler_spreads_one_users_attention():
    rows = [*((f"u{n}", f"i{n % 30}") for n in range(300)), *(("c", f"p{n}") for n in range(9000))]
    trending = Trending(*Interactions(*zip(*rows, strict=True), np.arange(len(rows))))
    assert sum(share for item, share in trending if item[0] == "p") < 0.1


def test_under_heavy_traffic_a_burst_does_not_become_all_of_trending(stores):
    steady = [(f"u{n}", "steady", START + 400 * n) for n in range(9000)]
    burst = [(f"b{n}", "burst", START + HOUR + n) for n in range(WINDOW_EVENTS)]
    assert next(iter(stored_trending(stores, steady + burst))) == "steady"
