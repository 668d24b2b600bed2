import math

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from engine.evaluation import metrics
from engine.evaluation.replay import list_predictions
from engine.evaluation.report import evaluate
from engine.evaluation.split import Split
from engine.log import EVENT_COLUMNS, Log
from engine.training.progress import silent
from schemas.errors import StreamrecError
from tests.support.models import NOW_MS, recommender_of


def values(rows, statistics):
    return {name: each.value for name, each in metrics.estimates(rows, statistics).items()}


def test_ranking_metrics_on_a_worked_example():
    lists = pl.DataFrame(
        {"user": [1, 2, 3], "items": [["a", "b", "c"]] * 3, "target": ["a", "c", "x"]}
    )
    expected = {"hit_rate": 2 / 3, "ndcg": 0.5, "mrr": 4 / 9}
    assert values(metrics.with_ranks(lists), metrics.RANKING) == pytest.approx(expected, abs=1e-5)


def test_outcome_metrics_on_a_worked_example():
    rows = pl.DataFrame(
        {
            "user": [1, 1, 1, 2, 2, 3],
            "label": [1.0, 0, 0, 1, 0, 1],
            "score": [0.5, 0.5, 0.2, 0.1, 0.4, 0.9],
        }
    )
    likelihood = 0.5 * 0.5 * 0.8 * 0.1 * 0.6 * 0.9
    expected = {
        "auc": 5.5 / 9,
        "gauc": 3 * 0.75 / 5,
        "log_loss": -math.log(likelihood) / 6,
        "calibration": 2.6 / 3,
    }
    assert values(rows, metrics.OUTCOME) == pytest.approx(expected, abs=1e-5)
    assert "auc" not in values(rows.filter(label=1), metrics.OUTCOME)


def test_intervals_cover_the_truth_although_a_users_rows_are_alike():
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        hits = np.repeat(random.random(300) < 0.3, 10)
        rows = pl.DataFrame(
            {"user": np.repeat(range(300), 10), "rank": np.where(hits, 1, np.nan)}
        ).fill_nan(None)
        found = metrics.estimates(rows, {"hit_rate": metrics.RANKING["hit_rate"]})["hit_rate"]
        covered.append(found.low < 0.3 < found.high and found.high - found.low < 0.2)
    assert np.mean(covered) >= 0.88


def test_splits_keep_the_test_out_of_the_training_log():
    rows = [
        ("u", "c", 0, 9),
        ("u", "c", 1, 9),
        ("u", "a", 0, 1),
        ("v", "a", 0, 8),
        ("u", "b", 0, 5),
    ]
    log = Log(pl.DataFrame([(*row, None, None) for row in rows], EVENT_COLUMNS, orient="row"))
    assert Split.leave_one_out(log).training_log.events["timestamp"].to_list() == [1, 8, 5]
    assert Split.in_time(log, cut_ms=5).training_log.events["timestamp"].to_list() == [1]
    assert Split.in_time(log, test_share=0.6).training_log.events["timestamp"].to_list() == [1, 5]
    with pytest.raises(StreamrecError, match="nothing to evaluate"):
        Split.in_time(log, cut_ms=10)


def test_the_report_of_a_trained_model(trained):
    split = Split.in_time(trained.whole, cut_ms=trained.future[0].timestamp)
    report = evaluate(split, recommender_of(trained.bundle), 10, NOW_MS)
    hit_rates = {name: found["hit_rate"] for name, found in report.ranking.systems.items()}
    assert hit_rates["model"].low > hit_rates["trending"].high
    assert hit_rates["co-visitation"].low > hit_rates["trending"].high
    left_out = report.ranking.examples - sum(s.examples for s in report.by_history_length.values())
    assert 0 <= left_out < 200  # the slices of a few examples
    assert list(report.tasks) == ["click", "play", "favourite", "watch_ms"]
    click = report.tasks["click"].systems
    assert click["model"]["auc"].low > click["item's mean"]["auc"].value
    watch = report.tasks["watch_ms"].systems
    assert watch["model"]["mae_seconds"].value < watch["item's mean"]["mae_seconds"].value


def test_the_replay_obeys_the_rules_but_offers_what_was_taken_before_its_withdrawal(trained):
    def hit_rate(**fields):
        items = [replace(item, **fields) for item in trained.whole.items]
        log = Log(trained.whole.events[:16_000], items, trained.whole.users)
        lists = list_predictions(Split.in_time(log), recommender_of(trained.bundle), 10, silent)
        return metrics.RANKING["hit_rate"](metrics.with_ranks(lists.filter(system="model")))

    assert hit_rate(available=False) > 0.4
    assert hit_rate(restrictions={"country": ["nowhere"]}) == 0
