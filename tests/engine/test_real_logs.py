"""Logs with routines, launches and crawlers, under one set of defaults."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from engine.config import TextConfig
from engine.evaluation import gate
from engine.evaluation.report import evaluate
from engine.evaluation.split import Split
from engine.history.interactions import Interactions
from engine.log import EVENT_COLUMNS, Log
from engine.rules.catalogue import Change
from engine.rules.policy import Ask, Policy
from engine.search.mixture import depths
from engine.simulator import Population, simulate
from engine.training.data.dataset import Dataset
from engine.training.data.selection import training_dataset
from engine.training.ranker.turns import choose_turns
from schemas.catalogue import Item
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.report.tables import headline
from tests.support.models import NOW_MS, bundle_of, history_of, recommender_of, small_config
from tests.support.news import News


def log_of(rows, items=()):
    rows = [(user, item, 0, time, None, None) for user, item, time in rows]
    return Log(pl.DataFrame(rows, EVENT_COLUMNS, orient="row"), list(items))


def visitor(*item_ids, start=0):
    clicks = [Event("v", each, EventType.CLICK, start + n) for n, each in enumerate(item_ids)]
    return history_of("v", clicks)


def listed(recommender, history, ask=10):
    return [item.item_id for item in recommender.recommend([history], ask)[0].items]


@pytest.fixture(scope="module")
def listening(tmp_path_factory):
    """A split, and a model of its past. Listeners replay their own past, and some play twice."""
    log = simulate(Population(users=150, items=2000, steps=60, impressions=False, routines=0.7))
    clicks = log.events.filter(type=EventType.CLICK)
    again = clicks.sample(fraction=0.2, seed=0).with_columns(pl.col("timestamp") + 1)
    split = Split.in_time(Log(pl.concat([clicks, again]).sort("timestamp", "user_id")))
    config = small_config(training__max_epochs=2)
    return split, bundle_of(split.training_log, config, tmp_path_factory.mktemp("listening"))


def test_a_listeners_own_order_is_followed_even_among_untrained_items(listening):
    album = [f"untrained{n}" for n in (4, 1, 3, 0, 2)]
    history = visitor(*album, "t5", "t700", "t31", *album[:2])
    assert listed(recommender_of(listening[1]), history)[0] == album[2]
    without_repeats = recommender_of(listening[1], policy=Policy(exclude_seen=True))
    assert not set(listed(without_repeats, history, 40)) & set(history.item_ids)


def test_the_current_item_is_listed_only_on_request_and_at_its_true_rate(listening):
    split, bundle = listening
    histories = [split.history(user, cut) for user, cut in enumerate(split.cuts)]
    histories = [each for each in histories if len(set(each.item_ids[-2:])) == 2]

    def chances(policy):
        lists = recommender_of(bundle, policy=policy).recommend(histories, 40)
        pairs = zip(histories, lists, strict=True)
        return [i.next for own, each in pairs for i in each.items if i.item_id == own.current_item]

    assert chances(Policy()) == []
    assert sum(chances(Policy(exclude_current=False))) / len(histories) == pytest.approx(0.2, 0.4)


def test_evaluate_opens_with_the_best_baseline_which_here_is_the_users_own(listening):
    split, bundle = listening
    report = evaluate(split, recommender_of(bundle), 10, NOW_MS)
    ndcg = {name: own["ndcg"].value for name, own in report.ranking.systems.items()}
    assert ndcg.keys() == {
        *("model", "trending", "co-visitation", "session kNN", "recently viewed"),
        *("own successors", "fresh counts"),
    }
    assert ndcg["own successors"] > ndcg["session kNN"] > 3 * ndcg["trending"]
    assert headline(report).startswith("The model beats the best baseline, own successors: ")
    assert report.lead.ndcg.value == pytest.approx(ndcg["model"] - ndcg["own successors"], abs=1e-4)
    assert all(each.examples >= 100 for each in report.by_history_length.values())
    assert list(report.tasks["click"].systems) == ["model"]


def test_an_article_without_a_record_leads_within_a_few_clicks(news):
    recommender = recommender_of(news.bundle)
    assert depths(news.bundle.manifest.facts.sources)["popular now"]
    recommender.count(Interactions.among(news.past))
    reader = visitor(news.past[-1].item_id, start=news.end_ms)
    assert "breaking" not in listed(recommender, reader)
    recommender.count(Interactions.among(news.rush("breaking", readers=30)))
    assert "breaking" in listed(recommender, reader, 3)
    recommender.update_catalogue([Change("breaking", None, blocked=True)])
    assert "breaking" not in listed(recommender, reader)


def test_the_gate_judges_with_live_counts_on_a_bounded_hold_out(news):
    later = News(hours=60, seed=1).log()  # whose articles the model mostly never saw
    split = gate.recent_split(later, np.zeros(len(later.events), bool))
    assert len(split.targets) <= 5000
    verdict = gate.judge(split, recommender_of(news.bundle), None, lambda *_: None)
    assert verdict.passed, verdict.reason


def test_lists_and_queues_stay_full_of_new_items_alone(trained):
    recommender = recommender_of(trained.bundle, policy=Policy(exploration=0.05))
    recommender.update_catalogue(Change(f"n{n}", Item(f"n{n}", None, ["New"])) for n in range(50))
    (served,) = recommender.recommend([visitor("t1")], Ask(20, frozenset({"New"}), queue=5))
    assert len({item.item_id for item in served.items}) == 20
    assert len({item.item_id for item in served.queue}) == 5


def test_an_item_that_nobody_took_is_still_explored_after_a_training(trained, tmp_path):
    untaken = [Item(f"untaken{n}") for n in range(20)]
    log = replace(trained.log, events=trained.log.events[:8000], items=untaken)
    config = small_config(training__max_epochs=1, ranker__max_epochs=1)
    recommender = recommender_of(bundle_of(log, config, tmp_path), policy=Policy(exploration=0.2))
    recommender.update_catalogue(Change(item.item_id, item) for item in untaken)
    assert sum(each.startswith("untaken") for each in listed(recommender, visitor("t1"), 20)) >= 3


def test_exploration_passes_on_from_new_items_that_have_been_taken(news):
    recommender = recommender_of(news.bundle, policy=Policy(exploration=0.1))
    recommender.update_catalogue(Change(f"n{n}", Item(f"n{n}")) for n in range(200))
    taken = [
        Event(f"u{n}", f"n{n}", EventType.CLICK, news.past[0].timestamp) for n in range(2, 200)
    ]
    recommender.count(Interactions.among(taken + news.past))
    assert {"n0", "n1"} <= set(listed(recommender, visitor(news.past[-1].item_id), 30))


def test_turns_go_to_the_sources_that_find_what_others_miss():
    random = np.random.default_rng(0)
    proposed = random.integers(1, 10**6, (1000, 3, 8), np.int32)
    proposed[:, 2] = proposed[:, 0]
    targets = np.where(np.arange(1000) < 600, proposed[:, 1, 0], proposed[:, 0, 1])
    turns = choose_turns(["encoder", "own steps", "transitions"], proposed, targets)
    assert turns == [("own steps", 1), ("encoder", 2)]


PEOPLE = [(f"u{n % 200}", f"i{n * 7 % 90}", 1000 * n + 1) for n in range(4000)]
CRAWL = [("crawler", f"p{n % 50}", 10**7 + n) for n in range(20_000)]


def test_a_crawler_weighs_little_in_training_evaluate_and_the_gate():
    log = log_of(PEOPLE + CRAWL)

    def share(data, events):
        return np.mean(data.users[events] == data.user_ids.index("crawler"))

    assert share(training_dataset(log, TextConfig()), slice(None)) < 0.08
    for split in (Split.in_time(log, 0.2), gate.recent_split(log, np.arange(24_000) < 2000)):
        assert share(split.data, split.targets) < 0.1
    assert gate.recent_split(log, np.arange(24_000) < 4000) is None


def test_withdrawn_items_leave_the_vocabulary_once_nobody_takes_them():
    rows = [("u1", "old", 0), *PEOPLE, ("u1", "recent", 10**8)]
    items = [Item(each, available=False) for each in ("old", "recent", "never")]
    data = training_dataset(log_of(rows, items), TextConfig())
    assert {"old", "recent", "never"} & set(data.catalogue.vocabulary.names.items) == {"recent"}
    assert sorted(data.arrivals) == list(range(1, len(rows)))


@pytest.mark.parametrize(
    ("time_of", "expected"),
    [
        (lambda user, step: 1000 * step + 7 * user + 1, True),
        (lambda user, step: 0, False),
        (lambda user, step: 1 + step, False),
        (lambda user, step: 1 + 100 * user + step, False),
    ],
)
def test_made_up_times_are_not_taken_for_real_ones(time_of, expected):
    rows = [(f"u{u}", f"i{step}", time_of(u, step)) for u in range(50) for step in range(9)]
    assert Dataset.of(log_of(rows)).is_chronological is expected
