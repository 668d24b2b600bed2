"""Surfaces, related items, supposed events and ranking, all through the one Recommender."""

import dataclasses

import numpy as np
import pytest

from engine.history.history import History
from engine.rules.catalogue import Change
from engine.runtime.bundle import load_index
from engine.search.trending import Trending
from engine.serving import model_rules
from engine.serving.recommender import Recommender
from schemas.errors import StreamrecError
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.live.recommenders import policy_of
from stream_app.live.requests import Surfaces, rank_request, related_request
from stream_app.settings import settings_of
from tests.support.models import histories_of, history_of, recommender_of

HOUR_MS = 3_600_000
SALE = "price < 30 AND brand IN ('b0', 'b1')"


def number(item):
    return int(item.item_id[1:])


def ids(served):
    return [item.item_id for item in served.items]


def is_on_sale(item):
    return number(item) % 100 < 30 and number(item) % 3 < 2


@pytest.fixture(scope="module")
def catalogue(trained):
    return [
        item.updated({"price": number(item) % 100, "brand": f"b{number(item) % 3}"})
        for item in trained.whole.items
    ]


@pytest.fixture(scope="module")
def users(trained):
    return [*list(histories_of(trained.past).values())[:12], History("stranger")]


@pytest.fixture
def shop(trained, catalogue):
    """Returns a recommender and its surfaces. The last of `users` gets trending."""

    def build(bundle=trained.bundle, **values):
        settings = settings_of({"diversity": 0, "exploration": 0} | values)
        latest = trained.past[-3000:]
        columns = [each.user_id for each in latest], [each.item_id for each in latest]
        trending = Trending(*columns, np.array([each.timestamp for each in latest]))
        recommender = Recommender(policy_of(settings), lambda: trending)
        if bundle:
            recommender = recommender_of(bundle, policy=recommender.policy, trending=trending)
        recommender.update_catalogue(Change(item.item_id, item) for item in catalogue)
        return recommender, Surfaces(settings)

    return build


@pytest.mark.parametrize("search", ["subset", "exact", "index", "no model"])
def test_a_filtered_list_is_full_and_follows_the_catalogue(
    shop, trained, users, catalogue, search, monkeypatch
):
    bundle = trained.bundle
    if search in ("exact", "index"):
        monkeypatch.setattr(model_rules, "_LARGEST_SUBSET", 0)
    if search == "index":
        bundle = dataclasses.replace(bundle, index=load_index(trained.folder, bundle.tables))
    recommender, surfaces = shop(search != "no model" and bundle, exclude_seen=False)
    for served in recommender.recommend(users, surfaces.ask(condition=SALE, queue=3)):
        assert (len(set(ids(served))), len(served.queue)) == (20, 3)
        assert all(map(is_on_sale, served.items + served.queue))

    rare = surfaces.ask(condition="price = 0.5")
    assert not any(each.items for each in recommender.recommend(users, rare))
    cheap = [catalogue[299].updated({"price": 0.5, "item_id": each}) for each in ("t299", "t999")]
    recommender.update_catalogue(Change(item.item_id, item) for item in cheap)
    for served in recommender.recommend([users[0], users[-1]], rare):
        assert sorted(ids(served)) == ["t299", "t999"]


def test_a_surface_inherits_the_top_level_and_all_come_from_one_encoder_pass(
    shop, users, monkeypatch
):
    tables = {
        "deals": {"list_size": 5, "filter": SALE, "weights": {"play": 1}},
        "short": {"list_size": 7},
        "loved": {"weights": {"favourite": 3}},
    }
    recommender, surfaces = shop(weights={"click": 0.5}, max_per_creator=4, surfaces=tables)
    deals = surfaces.asks["deals"].policy
    assert (deals.blend.click, deals.blend.play, deals.max_per_creator) == (0.5, 1, 4)
    apart = [recommender.recommend(users, ask) for ask in surfaces.asks.values()]
    backend, passes = recommender.model.backend, []
    encode = backend.encode
    monkeypatch.setattr(backend, "encode", lambda *inputs: passes.append(1) or encode(*inputs))
    usual, *others = together = recommender.recommend_each(users, list(surfaces.asks.values()))
    assert (together, len(passes)) == (apart, 1)
    assert [(own[0].surface, len(own[0].items)) for own in others] == [
        ("deals", 5),
        ("short", 7),
        ("loved", 20),
    ]
    assert ids(usual[0]) != ids(others[2][0])
    list_ids = [each.list_id for own in together for each in own]
    assert (len(set(list_ids)), list_ids[0][:10]) == (4 * len(users), "default:1:")


@pytest.mark.parametrize("has_model", [True, False])
def test_an_exclusion_lasts_as_long_as_its_type_says(shop, trained, has_model):
    start = 10**12
    events = [
        Event("u", "t1", EventType.PURCHASE, start),
        Event("u", "t2", EventType.CLICK, start),
        Event("u", "t3", EventType.POSITIVE, start, name="share"),
        Event("u", "t4", EventType.CLICK, start + 30 * HOUR_MS),
        Event("u", "t5", EventType.PLAY, start + 31 * HOUR_MS),
        Event("u", "t6", EventType.PLAY, start + 32 * HOUR_MS),
    ]

    def offered(**exclude):
        types = {"share": {"signal": "positive"}}
        recommender, surfaces = shop(
            has_model and trained.bundle, exclude=exclude, exclude_seen=False, types=types
        )
        ask = surfaces.ask(condition="item_id IN ('t1', 't2', 't3', 't4', 't5')")
        return "".join(sorted(ids(recommender.recommend([history_of("u", events)], ask)[0])))

    assert offered() == "t2t3t4t5"
    assert offered(click="1d", share="forever") == "t2t5"
    assert offered(purchase="1d", click="forever") == "t1t3t5"
    assert offered(purchase="2d") == "t2t3t4t5"


def test_a_boost_lifts_its_items_or_keeps_them_a_share_within_its_dates(shop, users):
    def on_sale(**boost):
        recommender, surfaces = shop(list_size=10, boosts=[{"filter": SALE} | boost])
        lists = recommender.recommend(users, surfaces.ask())
        assert all(len(set(ids(each))) == 10 for each in lists)
        assert all(each.items == sorted(each.items, key=lambda i: -i.score) for each in lists)
        return np.array([sum(map(is_on_sale, each.items)) for each in lists])

    plain = on_sale(factor=1)
    assert (on_sale(factor=1000) >= 9).all()
    assert on_sale(factor=0.001).sum() < plain.sum() < on_sale(factor=3).sum()
    shared = on_sale(share=0.4)
    assert plain.min() < shared.min() == 4
    for dates in ({"until": "2001-01-01T00:00:00"}, {"from": "2999-01-01T00:00:00Z"}):
        assert np.array_equal(on_sale(factor=1000, **dates), plain)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"surfaces": {"a": {"filter": "price <"}}}, "surfaces.a.filter: the filter is not valid"),
        ({"surfaces": {"A b": {}}}, "surfaces.A b"),
        ({"surfaces": {"default": {}}}, "top-level"),
        ({"surfaces": {"a": {"exclude": {"buy": "1d"}}}}, "surfaces.a.exclude: 'buy'"),
        ({"surfaces": {"a": {"weights": {"share": 1}}}}, "surfaces.a.weights.share"),
        ({"boosts": [{"filter": "a = 1"}]}, "a factor or a share"),
    ],
)
def test_a_wrong_surface_is_named(values, cause):
    with pytest.raises(StreamrecError, match=cause):
        settings_of(values)


def test_related_items_are_of_the_items_kind_even_for_a_new_one_and_obey_the_user(shop, catalogue):
    recommender, surfaces = shop()
    genre_of = {item.item_id: item.categories for item in catalogue}

    def related(item_id, history=None, **options):
        request = related_request(item_id, None, surfaces.ask(k=10, **options))
        return request.answer(recommender, history or History(""))

    new = catalogue[35].updated({"item_id": "t900"})
    recommender.update_catalogue([Change("t900", new)])
    genre_of["t900"] = new.categories
    for item_id in ("t35", "t900"):
        found = ids(related(item_id))
        assert (len(set(found)), item_id in found) == (10, False)
        assert sum(genre_of[each] == genre_of["t35"] for each in found) >= 7

    first = ids(related("t35"))[0]
    far = [Event("u", f"t{n}", EventType.PLAY, 10**12 + n) for n in range(200, 208)]
    user = history_of("u", [Event("u", first, EventType.DISLIKE, 10**12), *far])
    personal = related("t35", user)
    assert first not in ids(personal)
    assert (personal.user_id, personal.sequence, len(user)) == ("u", 9, 9)
    assert all(map(is_on_sale, related("t35", condition=SALE).items))
    assert (related("nothing").strategy, len(related("nothing").items)) == ("trending", 10)


def test_supposed_events_give_the_list_that_stored_ones_would(shop, trained):
    recommender, surfaces = shop()
    own = [event for event in trained.past if event.user_id == "u1"]
    user, last_ms = history_of("u1", own), own[-1].timestamp
    events = surfaces.supposed_events([{"item_id": "t7"}, {"item_id": "t8", "type": "Play"}])
    (supposed,) = recommender.recommend([recommender.supposing(user, events)], 20)
    later = [
        Event("u1", "t7", EventType.CLICK, last_ms + 30_000),
        Event("u1", "t8", EventType.PLAY, last_ms + 60_000),
    ]
    assert supposed.items == recommender.recommend([history_of("u1", own + later)], 20)[0].items
    assert supposed.sequence == len(user) == len(own)


def test_ranking_gives_a_lists_scores_and_puts_unknown_ids_last(shop, users, catalogue):
    recommender, surfaces = shop(boosts=[{"filter": SALE, "factor": 2}])
    recommender.update_catalogue([Change("t0", catalogue[0], blocked=True)])
    everything = [item.item_id for item in catalogue]
    for user in (users[0], users[5], users[-1]):
        (listed,) = recommender.recommend([user], surfaces.ask())
        given = ["ghost", *ids(listed)[::-2], *everything[:150], "ghost"]
        ranked = rank_request(user.user_id, given, surfaces.ask(), None).answer(recommender, user)
        scores = {item.item_id: item.score for item in ranked.items}
        assert scores.keys() == set(given) - {"t0"} - user.disliked_items()
        assert [(i.item_id, i.unknown) for i in ranked.items if i.unknown] == [("ghost", True)]
        assert ranked.items[-1].item_id == "ghost"
        assert list(scores.values()) == sorted(scores.values(), reverse=True)
        for item in listed.items[::-2]:
            assert scores[item.item_id] == pytest.approx(item.score, rel=2e-3, abs=2e-6)
    assert [each.unknown for each in recommender.score(users[0], ["ghost", "t1"])] == [True, None]
