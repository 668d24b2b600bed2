"""Items that a user keeps ignoring."""

import random
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.history.history import History
from engine.log import EVENT_COLUMNS, Log
from engine.rules.policy import Ask, Policy
from engine.rules.resting import REST_MS, resting_items
from schemas.event import Event
from schemas.event_types import EventType
from tests.engine.test_lists import EVERYTHING, ids, listener
from tests.support.models import bundle_of, recommender_of, small_config

SHOWN_MS = 10**12 + 10**6


def show(history, item_ids, times, time_ms=SHOWN_MS):
    for item_id in item_ids * times:
        history.add(Event(history.user_id, item_id, EventType.IMPRESSION, time_ms))


@pytest.mark.parametrize("has_listened", [True, False])
def test_the_fifth_ignored_impression_rests_an_item_for_that_user_for_a_day(trained, has_listened):
    recommender, ask = recommender_of(trained.bundle, trending=EVERYTHING), Ask(20, queue=3)
    history, other = (listener(3, name) if has_listened else History(name) for name in "uv")

    def offered(own):
        served = dict(zip("vu", recommender.recommend([other, history], ask), strict=True))[own]
        assert (len(served.items), len(served.queue)) == (20, 3)
        return ids(served.items + served.queue)

    best = offered("u")[0]
    show(history, [best], 4)
    assert best in offered("u")
    show(history, [best], 1)
    assert (best in offered("u"), best in offered("v")) == (False, True)
    always = recommender_of(trained.bundle, policy=Policy(max_ignored=0), trending=EVERYTHING)
    assert best in ids(always.recommend([history], 20)[0].items)
    show(history, ["another"], 1, SHOWN_MS + REST_MS - 1)
    assert best not in offered("u")
    show(history, ["another"], 1, SHOWN_MS + REST_MS)
    assert best in offered("u")


def test_resting_items_come_last_where_nothing_else_is_left(trained):
    recommender, history = recommender_of(trained.bundle), listener(3)
    awake = {"t100", "t200"}
    show(history, [f"t{n}" for n in range(300) if f"t{n}" not in awake], 5)
    (served,) = recommender.recommend([history], Ask(10, queue=4))
    for items, length in ((served.items, 10), (served.queue, 4)):
        assert (set(ids(items[:2])), len(set(ids(items)))) == (awake, length)
        assert {each.score for each in items[2:]} == {0}
        assert all(0 <= each.next <= 1 for each in items)


def test_the_ranker_learns_that_an_item_which_was_passed_over_is_not_wanted(tmp_path):
    chance, items, rows = random.Random(0), [f"i{n}" for n in range(30)], []
    for user in range(600):
        shown = set()
        for page in range(8):
            time_ms, offered = 10**12 + page * 3_600_000 + user, chance.sample(items, 4)
            rows += [(f"u{user}", each, EventType.IMPRESSION, time_ms) for each in offered]
            if fresh := [each for each in offered if each not in shown]:
                rows.append((f"u{user}", fresh[0], EventType.CLICK, time_ms + 1000))
            shown.update(offered)
    events = pl.DataFrame([(*row, None, None) for row in rows], EVENT_COLUMNS, orient="row")
    log = Log(events.sort("timestamp", maintain_order=True))
    recommender = recommender_of(bundle_of(log, small_config(training__max_epochs=1), tmp_path))

    history = History("u")
    show(history, items[:10], 1)
    history.add(Event("u", items[-1], EventType.CLICK, SHOWN_MS + 1000))
    (served,) = recommender.recommend([history], 29)
    chances = {each.item_id: each.next for each in served.items}
    passed_over, others = ([chances[each] for each in own] for own in (items[:10], items[10:-1]))
    assert np.mean(passed_over) < 0.5 * np.mean(others)


EVENTS = st.tuples(
    st.integers(0, 12),
    st.sampled_from("abc"),
    st.sampled_from([EventType.IMPRESSION] * 4 + [EventType.CLICK]),
)


@given(st.lists(EVENTS, max_size=40), st.integers(0, 16))
def test_counting_as_events_arrive_equals_counting_afresh_even_for_late_ones(arrivals, clock):
    history, quarter = History("u"), REST_MS // 4
    for count, (time, item_id, kind) in enumerate(arrivals, 1):
        history.add(Event("u", item_id, kind, time * quarter))
        in_order = sorted(arrivals[:count], key=lambda each: each[0])
        ignored, last_seen = Counter(), {}
        for own_time, own_id, own_kind in in_order:
            ignored[own_id] = ignored[own_id] + 1 if own_kind is EventType.IMPRESSION else 0
            last_seen[own_id] = own_time
        now = max(clock, in_order[-1][0])
        expected = {each for each in ignored if ignored[each] >= 2 and now - last_seen[each] < 4}
        assert set(resting_items([history], 2, lambda: clock * quarter).get("u", ())) == expected
    loaded = History("u", history.item_ids, history.events())
    assert (loaded.impressions, loaded.nbytes) == (history.impressions, history.nbytes)
