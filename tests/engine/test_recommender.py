import dataclasses

import numpy as np
import pytest

from engine.history.history import History
from engine.rules.catalogue import Change
from engine.rules.policy import Blend, Policy
from engine.runtime.bundle import load_index
from engine.search.index import ItemIndex
from engine.search.trending import Trending
from engine.serving.recommender import Recommender
from schemas.catalogue import Item
from schemas.event import Event
from schemas.event_types import EventType
from tests.support.models import histories_of, history_of, recommender_of

TRENDING = Trending(list("abcabd"), ["t1", "t1", "t1", "t2", "t2", "t3"], np.zeros(6, np.int64))


def ids(recommendation):
    return [item.item_id for item in recommendation.items]


def user(*pairs):
    return history_of("u", [Event("u", item, EventType[kind.upper()], 5) for kind, item in pairs])


@pytest.fixture(scope="module")
def histories(trained):
    return list(histories_of(trained.past, trained.log.users).values())


def test_lists_are_full_ordered_and_carry_every_score(trained, histories):
    for served in recommender_of(trained.bundle).recommend(histories, 20):
        assert (served.strategy, served.scores_given, len(set(ids(served)))) == (
            "model",
            "impression",
            20,
        )
        assert served.items == sorted(served.items, key=lambda item: -item.score)
        assert 0 < sum(item.next for item in served.items) < 1
        assert all(0 < i.click < 1 and 0 < i.play < 1 and i.watch_ms > 0 for i in served.items)


def test_the_index_finds_nearly_the_exact_candidates(trained, histories, monkeypatch):
    searches, by_promise = [], ItemIndex.cells_by_promise
    monkeypatch.setattr(
        ItemIndex, "cells_by_promise", lambda *each: searches.append(1) or by_promise(*each)
    )
    index = load_index(trained.folder, trained.bundle.tables)
    policy = Policy(exclude_seen=True)
    indexed = recommender_of(dataclasses.replace(trained.bundle, index=index), policy=policy)
    exact = recommender_of(trained.bundle, policy=policy)
    pairs = list(zip(indexed.recommend(histories, 20), exact.recommend(histories, 20), strict=True))
    assert searches
    assert np.mean([len(set(ids(a)) & set(ids(b))) for a, b in pairs]) > 19.5

    # One who has seen nearly everything still gets all that is left.
    heavy = user(*(("click", f"t{n}") for n in range(5, 300)))
    assert sorted(ids(indexed.recommend([heavy], 20)[0])) == [f"t{n}" for n in range(5)]


def test_neighbour_lists_hold_the_same_artists_tracks(trained):
    item_ids = trained.bundle.vocabulary.item_ids
    artists = np.array([-1, *(int(item_id[1:]) // 10 for item_id in item_ids[1:])])
    neighbours = trained.bundle.tables.search.neighbours[1:]
    assert (neighbours != np.arange(1, len(item_ids))[:, None]).all()
    assert (artists[neighbours[:, :5]] == artists[1:, None]).mean() > 0.8


def test_events_beyond_the_encoders_reach_still_move_scores(trained):
    recent = [("click", f"t{200 + n}") for n in range(trained.model.config.model.reach() + 32)]

    def click_score(old_artist):
        old = [("play", f"t{10 * old_artist + n}") for n in range(4)]
        return recommender_of(trained.bundle).score(user(*old, *recent), ["t15"])[0].click

    assert click_score(1) != click_score(2)


def test_disliked_current_and_unavailable_items_are_never_listed(trained):
    recommender = recommender_of(trained.bundle)
    recommender.update_catalogue(
        Change(each, Item(each, available=False)) for each in ("t3", "other")
    )
    (served,) = recommender.recommend(
        [user(("click", "t0"), ("dislike", "t1"), ("play", "t2"))], 1000
    )
    assert {f"t{n}" for n in range(300)} - set(ids(served)) == {"t1", "t2", "t3"}


def test_the_blend_orders_the_list(trained, histories):
    recommender = recommender_of(trained.bundle, policy=Policy(Blend(0, 0, 1, 0, 0)))
    (served,) = recommender.recommend(histories[:1], 20)
    assert [item.score for item in served.items] == pytest.approx(
        [item.play for item in served.items], abs=2e-6
    )


def test_score_agrees_with_the_list_and_handles_strangers(trained, histories):
    recommender = recommender_of(trained.bundle)
    (served,) = recommender.recommend(histories[:1], 20)
    scored = recommender.score(histories[0], ids(served))
    assert [each.play for each in scored] == pytest.approx(
        [item.play for item in served.items], abs=1e-5
    )
    (stranger,) = recommender.score(History("nobody"), ["nothing"])
    assert 0 < stranger.click < 1


def test_a_user_with_only_impressions_gets_trending(trained):
    (served,) = recommender_of(trained.bundle, trending=TRENDING).recommend(
        [user(("impression", "t1"))], 2
    )
    assert (served.strategy, ids(served), served.sequence, served.event_timestamp) == (
        "trending",
        ["t1", "t2"],
        1,
        5,
    )


@pytest.mark.parametrize(
    ("exclude_seen", "expected"), [(None, ["t3", "t1"]), (True, ["t3"]), (False, ["t1", "t3"])]
)
def test_trending_without_a_model_respects_seen_and_disliked_items(exclude_seen, expected):
    recommender = Recommender(Policy(exclude_seen=exclude_seen), lambda: TRENDING)
    (served,) = recommender.recommend([user(("click", "t1"), ("dislike", "t2"))], 20)
    assert (served.model_version, ids(served)) == (None, expected)
