"""What users know beyond clicks reaches their lists."""

import msgspec
import numpy as np
import pytest

from engine.evaluation.split import Split
from engine.log import Log
from engine.rules.policy import Ask, Blend, Policy
from engine.runtime.choice import BackendChoice
from engine.search.trending import Trending
from engine.serving.recommender import Recommender
from engine.training.data.dataset import Dataset
from engine.training.warm_start import UnlikeParentError, warm_start
from schemas.event import Event
from schemas.event_types import EventType
from tests.support.models import NOW_MS, bundle_of, history_of, recommender_of, small_config
from tests.support.shop import HOUR_MS, START_MS, number_of, shelf_of, shop_log

NOON_MS = START_MS + (7 * 24 + 12) * HOUR_MS
CONFIG = small_config(training__max_epochs=6)


@pytest.fixture(scope="module")
def log():
    return shop_log()


@pytest.fixture(scope="module")
def bundle(log, tmp_path_factory):
    return bundle_of(log, CONFIG, tmp_path_factory.mktemp("shop"))


def history(*steps, start_ms=NOON_MS, **fields):
    """Each step is an item, or an item with its type."""
    steps = [(step, "click") if isinstance(step, str) else step for step in steps]
    events = [
        Event("u", item_id, EventType[kind.upper()], start_ms + 20_000 * place, **fields)
        for place, (item_id, kind) in enumerate(steps)
    ]
    return history_of("u", events)


def listed(bundle, user, k=10, policy=None):
    (served,) = recommender_of(bundle, policy=policy).recommend([user], k)
    return [item.item_id for item in served.items]


def shelves(bundle, user):
    return [shelf_of(item_id) for item_id in listed(bundle, user)]


def test_each_positive_type_gets_a_score_that_tells_its_items_apart(bundle):
    assert bundle.manifest.facts.tasks == ["click", "play", "purchase", "share", "watch_ms"]
    item_ids = [f"tools-{n}" for n in range(30)]
    scores = recommender_of(bundle).score(history("garden-1", "tools-29"), item_ids)
    for task, remainder in (("purchase", 0), ("share", 1)):
        own = [getattr(each, task) for each in scores[remainder::3]]
        assert min(own) > max(getattr(each, task) for each in scores[2::3])


def test_a_declared_types_score_is_a_field_of_the_message_on_every_back_end(bundle):
    user, found = history("garden-1", context={"device": "tv"}), []
    for backend in (BackendChoice("onnxruntime"), BackendChoice("torch", "float32")):
        (served,) = recommender_of(bundle, backend=backend).recommend([user], Ask(3, queue=2))
        message = msgspec.json.decode(msgspec.json.encode(served))
        fields = {"item_id", "score", "next", "click", "play", "watch_ms", "purchase", "share"}
        assert set(message["items"][0]) == set(message["queue"][1]) == fields
        found.append(message["items"][0]["share"])
    assert found[0] == pytest.approx(found[1], abs=1e-4)


@pytest.mark.parametrize(
    ("blend", "remainder"), [(Blend(purchase=2), 0), (Blend(declared={"share": 2}), 1)]
)
def test_a_weight_brings_its_types_items_forward(bundle, blend, remainder):
    def count(policy):
        items = listed(bundle, history("garden-1", "tools-2"), 6, policy)
        return sum(number_of(item_id) % 3 == remainder for item_id in items)

    assert count(Policy(blend)) == 6 > count(Policy(Blend(purchase=0)))


def test_a_bought_item_leaves_unless_its_kind_is_bought_again_and_a_viewed_one_may_return(bundle):
    bought = ("tools-3", "purchase"), ("food-4", "purchase")
    user = history(*bought, "tools-6", "garden-2", "tools-7")
    offered = listed(bundle, user, 180)
    assert ("tools-3" in offered, "food-4" in offered, "tools-6" in offered) == (False, True, True)


def test_without_a_model_a_bought_item_never_returns():
    trending = Trending(["a", "b"], ["sofa", "lamp"], np.array([1, 2]))
    user = history(("sofa", "purchase"), "lamp")
    (served,) = Recommender(Policy(exclude_seen=False), lambda: trending).recommend([user], 5)
    assert [item.item_id for item in served.items] == ["lamp"]


def test_the_device_and_the_hour_change_the_list(bundle):
    assert bundle.manifest.layout.situations == ("context.device", "hour")  # and no session's id
    on_tv, by_day = (history("garden-1", context={"device": each}) for each in ("TV", "phone"))
    evening = history("garden-1", start_ms=NOON_MS + 9 * HOUR_MS, context={"device": "phone"})
    for user, shelf in ((on_tv, "games"), (by_day, "tools"), (evening, "books")):
        assert shelves(bundle, user).count(shelf) >= 7


def test_a_request_can_name_another_context(bundle):
    recommender, user = recommender_of(bundle), history("garden-1", context={"device": "phone"})
    for ask, shelf in ((Ask(10, context=(("device", "tv"),)), "games"), (Ask(10), "tools")):
        (served,) = recommender.recommend([user], ask)
        assert sum(shelf_of(item.item_id) == shelf for item in served.items) >= 7


def test_a_play_of_one_second_and_a_whole_one_give_different_lists(bundle):
    def after(watch_ms, **fields):
        user = history("garden-1", "tools-1", "tools-2", "tools-4", "tools-5")
        user.add(Event("u", "toys-2", EventType.PLAY, NOON_MS + 100_000, None, watch_ms, **fields))
        return shelves(bundle, user)

    assert after(60_000, duration_ms=60_000).count("toys") >= 8
    assert after(1000, duration_ms=60_000).count("food") >= 8
    assert after(1000) == after(1000, duration_ms=60_000)  # the item's duration is known


@pytest.mark.parametrize("negative", ["dislike", "skip", "negative"])
@pytest.mark.parametrize("clicks", ["none", "each just before", "all before"])
def test_negative_feedback_repels_though_the_log_had_none(bundle, negative, clicks):
    def steps(kind):
        tools = [f"tools-{n}" for n in range(5)]
        if clicks == "each just before":
            return [step for item_id in tools for step in (item_id, (item_id, kind))]
        earlier = tools if clicks == "all before" and negative == "dislike" else []
        return [*earlier, *((item_id, kind) for item_id in tools)]

    assert shelves(bundle, history("garden-1", *steps("click")[:3])).count("tools") >= 8
    assert shelves(bundle, history("garden-1", *steps(negative))).count("tools") <= 1


def test_one_skip_does_not_undo_a_taste_and_bans_nothing(bundle):
    user = history("garden-1", "tools-1", ("tools-9", "skip"), "tools-2")
    assert shelves(bundle, user).count("tools") >= 8
    assert "tools-9" in listed(bundle, user, 180)


def test_only_positive_events_are_targets_and_training_hides_what_serving_does():
    kinds = ["click", "neutral", "skip", "positive", "click", "negative", "cart", "dislike"]
    events = [
        Event("u", item_id, EventType[kind.upper()], time)
        for time, (item_id, kind) in enumerate(zip("abcdeefa", kinds, strict=True))
    ]
    data, tokens = Dataset.of(Log.of(events)), np.arange(8)
    assert data.moves.tolist() == data.predictable.tolist() == [3, 4, 6]
    for latest, hidden in ((4, [2]), (6, [2, 4, 5]), (7, [0, 2, 4, 5, 7])):
        inputs = data.inputs(tokens[: latest + 1], latest)
        assert np.flatnonzero(inputs[:, 0] == 0).tolist() == hidden


def test_a_replayed_history_has_the_tokens_that_training_saw(log, bundle):
    split, model = Split.in_time(log), recommender_of(bundle).model
    data = split.data
    for user in range(0, 400, 40):
        start, end = data.starts[user : user + 2]
        replayed = split.history(user, start + 9)
        for event in range(start + 9, end):
            replayed.add(split.event(event))
        states = model.users([replayed]).states
        assert np.array_equal(states.tokens_of(0)["features"], data.tokens[start:end, 1:4])
        assert np.array_equal(states.column("situation")[0, :2], data.tokens[end - 1, 4:])


def test_a_warm_start_keeps_the_situations_and_a_new_type_needs_a_fresh_one(log, bundle):
    events = list(log.iter_events())
    known = np.arange(len(events)) < len(events) - 400
    for event in events[-400:]:
        event.context = {"device": "car"}
    model = warm_start(bundle, Log.of(events, log.items), known, CONFIG, NOW_MS)
    row = 1 + model.names.situations.index(("context.device", "tv"))
    old_row = 1 + bundle.vocabulary.names.situations.index(("context.device", "tv"))
    now = model.network.encoder.situation.weight[row].detach().numpy()
    assert row != old_row
    assert np.corrcoef(now, bundle.weights["encoder.situation.weight"][old_row])[0, 1] > 0.9

    for event in events[-400:]:
        event.type, event.name = EventType.CART, None
    with pytest.raises(UnlikeParentError, match="other event types"):
        warm_start(bundle, Log.of(events, log.items), known, CONFIG, NOW_MS)
