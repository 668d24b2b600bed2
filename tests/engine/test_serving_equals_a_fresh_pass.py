import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.event import Event
from schemas.event_types import EventType
from tests.engine.reference import FreshPass
from tests.support.models import history_of, recommender_of, with_sources

TOLERANCE = 5e-4  # relative
COUNTED = [("transitions", 8)]
ATTRIBUTES = {"country": "JP"}
TYPES = [*[EventType.CLICK, EventType.PLAY, EventType.IMPRESSION] * 8, EventType.FAVOURITE]


class Users:
    """Random events for some users, and the histories that a worker would hold for them."""

    def __init__(self, seed):
        self.chance, self.clock = random.Random(seed), 10**12
        self.events, self.histories = {}, {}

    def add(self, user, count, late=0.0):
        chance, events = self.chance, self.events.setdefault(user, [])
        history = self.histories.setdefault(user, history_of(user, [], ATTRIBUTES))
        for _ in range(count):
            self.clock += chance.choice([0, 1, 900, 200_000, 9_000_000])
            time = self.clock - (chance.randrange(10**8) if chance.random() < late else 0)
            disliked = chance.random() < 0.03 and len(events) < 300
            kind = EventType.DISLIKE if disliked else chance.choice(TYPES)
            again = events and chance.random() < 0.3
            # A few items come often, so that the user has routines. Some others are untrained.
            other = f"t{chance.randrange(chance.choice([6, 320]))}"
            item = events[-1].item_id if again else other
            events.append(Event(user, item, kind, time, None, chance.choice([None, 0, 90_000])))
            history.add(events[-1])

    def reload(self, user):
        self.histories[user] = history_of(user, self.events[user], ATTRIBUTES)


def check(trained, recommender, users, names):
    histories = [users.histories[name] for name in names if users.histories[name].has_tokens]
    count = trained.model.config.retrieval.candidates
    for served in recommender.recommend(histories, count):
        fresh = FreshPass(trained.model, users.events[served.user_id], ATTRIBUTES)
        candidates = [fresh.index[item.item_id] for item in served.items]
        affinities = fresh.affinities()
        assert len(set(candidates)) == count
        # The best few by the counts are candidates, and so are the encoder's best in the rest.
        counted = {item: sum(fresh.followers.get(item, [0] * 7)[1:6:2]) for item in affinities}
        eighth = sorted(counted.values())[-8]
        assert {item for item in counted if counted[item] > eighth + 1e-5} <= set(candidates)
        cut = min(affinities[item] for item in candidates if not 0 < counted[item] > eighth - 1e-5)
        assert {item for item in affinities if affinities[item] > cut + TOLERANCE} <= set(
            candidates
        )
        scores = [[i.next, i.click, i.play, i.favourite, i.watch_ms / 1000] for i in served.items]
        np.testing.assert_allclose(scores, fresh.scores(candidates), rtol=TOLERANCE, atol=2e-6)


arrival = st.tuples(
    st.sampled_from("abcde"),
    st.sampled_from([0, 1, 1, 1, 2, 3, 9, 40]),
    st.sampled_from([0, 0, 0.3]),
    st.sampled_from([False, False, False, True]),
)


@settings(max_examples=30)
@given(
    st.integers(0, 999),
    st.lists(st.lists(arrival, min_size=1, max_size=6), min_size=4, max_size=12),
    st.sampled_from([0, 3000, 6000, 10**6]),
)
def test_any_mix_of_batches_late_events_and_evictions(trained, seed, batches, cache_bytes):
    recommender, users = (
        recommender_of(with_sources(trained.bundle, COUNTED), cache_bytes),
        Users(seed),
    )
    for batch in batches:
        for user, count, late, reloaded in batch:
            users.add(user, count, late)
            if reloaded:
                users.reload(user)
        check(trained, recommender, users, dict.fromkeys(user for user, *_ in batch))


def test_every_length_from_one_and_few_of_them_build_the_state_again(trained):
    recommender, users = recommender_of(with_sources(trained.bundle, COUNTED)), Users(1)
    for _ in range(120):
        users.add("a", 1)
        check(trained, recommender, users, "a")
    assert recommender.model.cache.misses < 10


@pytest.mark.parametrize("events", [4000, 40_000])
def test_long_histories(trained, events):
    recommender, users = recommender_of(with_sources(trained.bundle, COUNTED)), Users(events)
    users.add("a", events)
    for late in (0, 0, 1, 0):
        check(trained, recommender, users, "a")
        users.add("a", 2, late)
    assert (recommender.model.cache.hits, recommender.model.cache.misses) == (2, 2)
