"""Cold start, rules, diversity, reasons and the queue."""

import copy
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from engine.history.history import History
from engine.rules.catalogue import Change
from engine.rules.policy import Ask, Policy
from engine.search.related import directions
from engine.search.trending import Trending
from engine.serving.canary import Canary
from engine.serving.recommender import Recommender
from schemas.catalogue import Item, User
from schemas.event import Event
from schemas.event_types import EventType
from tests.support.models import histories_of, history_of, recommender_of

EVERYTHING = Trending(["u"] * 300, [f"t{n}" for n in range(300)], np.arange(300))


def ids(items):
    return [item.item_id for item in items]


HOUR_START_MS = 277_777 * 3_600_000  # a queue keeps to the hour in which it is made


def listener(artist, user_id="u", **attributes):
    plays = [
        Event(user_id, f"t{10 * artist + n}", EventType.PLAY, HOUR_START_MS + n * 200_000)
        for n in range(4)
    ]
    return history_of(user_id, plays, attributes)


@pytest.fixture
def histories(trained):
    return list(histories_of(trained.past, trained.log.users).values())


@pytest.fixture
def stocked(trained):
    def recommender(*items, **policy):
        made = recommender_of(trained.bundle, policy=Policy(**policy), trending=EVERYTHING)
        made.update_catalogue(Change(item.item_id, item) for item in (*trained.log.items, *items))
        return made

    return recommender


def test_a_new_user_gets_trending_then_their_profiles_then_the_model(trained):
    events = [
        (f"{taste}{n}", item)
        for taste in "ab"
        for n in range(8)
        for item in ("hit", f"{taste}-song")
    ]
    events += [("a0", "rare"), ("loner", "secret"), ("loner", "hit")]
    trending = Trending(
        *zip(*events, strict=True),
        np.zeros(len(events), np.int64),
        lambda users: [User(each, {"country": each[0]}) for each in users],
    )
    recommender = recommender_of(trained.bundle, trending=trending)

    def served(history):
        (own,) = recommender.recommend([history], 2)
        return own.strategy, set(ids(own.items))

    assert (
        served(History("new"))
        == served(History("new", attributes={"country": "l"}))
        == ("trending", {"hit", "a-song"})
    )
    assert served(History("new", attributes={"country": "b", "tier": "x"})) == (
        "profile",
        {"hit", "b-song"},
    )
    assert served(history_of("new", [Event("new", "t1", EventType.CLICK, 1)]))[0] == "model"
    recommender.use(recommender.model, Canary(None, 100))
    assert served(History("new", attributes={"country": "b"}))[0] == "trending"


@pytest.mark.parametrize(
    "history",
    [
        listener(3, country="de", tier="free"),
        History("u", attributes={"country": "de", "tier": "free"}),
    ],
)
def test_rules_come_before_the_cut_for_the_model_and_for_trending(stocked, history):
    recommender = stocked()
    first = ids(recommender.recommend([history], 20)[0].items)
    rules = [
        {"country": ["DE"], "tier": ["free"]},
        {"country": ["JP"]},
        {"country": ["DE"], "tier": ["paid"]},
        {"age": ["adult"]},
    ]
    recommender.update_catalogue(
        Change(each, Item(each, restrictions=rule))
        for each, rule in zip(first, rules, strict=False)
    )
    recommender.update_catalogue(Change(each, Item(each), blocked=True) for each in first[4:19])
    listed = ids(recommender.recommend([history], Ask(20, excluded=frozenset(first[19:])))[0].items)
    assert (len(set(listed)), set(listed) & set(first)) == (20, {first[0]})
    recommender.update_catalogue([Change(first[4], Item(first[4]))])
    assert first[4] in ids(recommender.recommend([history], 20)[0].items)


@pytest.mark.parametrize("history", [listener(3), History("u")])
def test_a_category_filter_uses_the_live_records_and_finds_them_all(stocked, history):
    rare = [Item(each, categories=["Rare", "Folk"]) for each in ("t100", "t200", "unplayed")]
    (served,) = stocked(*rare).recommend([history], Ask(20, frozenset({"rare", "nothing"})))
    assert sorted(ids(served.items)) == ["t100", "t200", "unplayed"]


def test_new_items_go_to_those_whom_their_content_suits_at_the_set_share(
    stocked, trained, histories
):
    like = {item.item_id: item for item in trained.log.items}
    new = [replace(like[f"t{10 * artist}"], item_id=f"new{artist}") for artist in range(30)]
    recommender = stocked(*new, exploration=0.1)
    suited = [
        f"new{artist}" in ids(recommender.recommend([listener(artist, f"u{artist}")], 20)[0].items)
        for artist in range(30)
    ]
    assert np.mean(suited) > 0.8

    unlike = stocked(*(Item(f"new{n}") for n in range(50)), exploration=0.1).recommend(
        histories, 20
    )
    shown = Counter(
        each for served in unlike for each in ids(served.items) if each.startswith("new")
    )
    assert (shown.total() / (20 * len(histories)), len(shown)) == (pytest.approx(0.1, abs=0.02), 50)
    for served in unlike:
        assert all(item.play for item in served.items)
        assert [item.score for item in served.items] == sorted(
            (i.score for i in served.items), reverse=True
        )


@pytest.mark.parametrize("kind", [EventType.DISLIKE, EventType.CLICK])
def test_a_new_item_is_not_offered_to_one_who_met_it_before_its_record(stocked, kind):
    recommender, history = stocked(exploration=0.5), listener(1)
    history.add(Event("u", "new", kind, 2 * 10**12))
    recommender.recommend([history], 20)
    recommender.update_catalogue(Change(each, Item(each)) for each in ("new", "newer"))
    listed = ids(recommender.recommend([history], 20)[0].items)
    assert ("new" in listed, "newer" in listed) == (False, True)


def test_a_user_with_more_unknown_items_than_the_model_has_known_is_served(stocked):
    recommender, history = stocked(), listener(1)
    for step in range(1500):
        history.add(Event("u", f"unknown{step}", EventType.CLICK, 2 * 10**12 + step))
        if step % 50 == 0:
            assert len(recommender.recommend([history], 20)[0].items) == 20


def test_lists_do_not_depend_on_how_the_catalogue_arrived(trained, histories):
    records = [Change(f"new{n}", Item(f"new{n}", categories=["Folk"])) for n in range(2100)]
    policy = Policy(diversity=0.3, exploration=0.2)
    whole, stepwise = (recommender_of(trained.bundle, policy=policy) for _ in range(2))
    whole.update_catalogue([*records[1:], records[0]])
    for page in (records[:5], records[5:], records[:1]):
        stepwise.update_catalogue(page)
    assert whole.recommend(histories[:40], 20) == stepwise.recommend(histories[:40], 20)


def test_diversity_is_maximal_marginal_relevance(stocked, trained, histories):
    unit = directions(trained.bundle.tables.rank.item_vectors)
    row_of = trained.bundle.vocabulary.items
    plain = stocked().recommend(histories[:20], 40)
    varied = stocked(diversity=0.4).recommend(histories[:20], 10)
    for candidates, served in zip(plain, varied, strict=True):
        scores, chosen = {item.item_id: item.score for item in candidates.items}, []
        for item in served.items:
            likeness = (unit[row_of(list(scores))] @ unit[row_of(chosen)].T).max(1, initial=0)
            discounted = np.array(list(scores.values())) * np.exp(-5 * 0.4 * likeness)
            assert item.score == pytest.approx(discounted.max(), rel=1e-3, abs=2e-6)
            chosen.append(item.item_id)
            del scores[item.item_id]
    assert any(ids(a.items)[:10] != ids(b.items) for a, b in zip(plain, varied, strict=True))


@pytest.mark.parametrize("history", [listener(3), History("u")])
def test_caps_hold_and_yield_only_to_keep_the_list_full(stocked, trained, history):
    records = {item.item_id: item for item in trained.log.items}
    (served,) = stocked(max_per_creator=1).recommend([history], 15)
    assert len({records[each].creator for each in ids(served.items)}) == 15
    (served,) = stocked(max_per_category=4).recommend([history], 10)
    assert (
        max(Counter(c for each in ids(served.items) for c in records[each].categories).values())
        == 4
    )
    (served,) = stocked(max_per_creator=1).recommend([history], 100)
    assert len(set(ids(served.items))) == 100
    assert served.items == sorted(served.items, key=lambda item: -item.score)


def test_reasons_are_the_users_own_events_by_the_esus_weights(stocked, histories):
    recommender = stocked()
    for history, served in zip(
        histories, recommender.recommend(histories[:30], Ask(20, reasons=True)), strict=False
    ):
        events = {
            (i, EventType(kind).label, time)
            for i, (time, _, _, kind) in zip(
                history.item_ids, history.events().tolist(), strict=True
            )
        }
        for item in served.items:
            weights = [reason.weight for reason in item.reasons]
            assert weights == sorted(weights, reverse=True)
            assert 3 / 8 - 1e-3 <= sum(weights) <= 1 + 1e-3
            assert {(r.item_id, r.type, r.timestamp) for r in item.reasons} <= events
    assert recommender.recommend(histories[:1], 1)[0].items[0].reasons is None


def test_a_queue_goes_on_from_its_own_items_and_leaves_the_user_as_they_were(stocked, histories):
    recommender, users = stocked(), [listener(3), *histories[:20]]
    before = copy.deepcopy(recommender.recommend(users, 20))
    queued = recommender.recommend(users, Ask(20, queue=8))
    assert (
        recommender.recommend(users, 20) == before == [replace(each, queue=None) for each in queued]
    )
    assert all(
        len(set(ids(each.queue)) - {h.current_item}) == 8
        for each, h in zip(queued, users, strict=True)
    )

    imagined, other, passed = listener(3), stocked(), {"t33"}
    for item in queued[0].queue:
        (best,) = other.recommend([imagined], Ask(1, excluded=frozenset(passed)))[0].items
        assert (best.item_id, best.next) == (item.item_id, pytest.approx(item.next, rel=0.02))
        imagined.add(Event("u", best.item_id, EventType.PLAY, imagined.newest_timestamp + 200_000))
        passed.add(best.item_id)


def test_a_catalogue_alone_fills_the_first_lists():
    recommender = Recommender(Policy(), lambda: Trending([], [], np.zeros(0, np.int64)))
    recommender.update_catalogue(
        [Change("a", Item("a")), Change("b", None), Change("c", Item("c"), True)]
    )
    assert ids(recommender.recommend([History("u")], 5)[0].items) == ["a"]
