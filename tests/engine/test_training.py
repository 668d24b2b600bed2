from collections import Counter
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import torch

from engine.config import TrainingConfig, configure
from engine.log import EVENT_COLUMNS, Log
from engine.runtime.bundle import Bundle
from engine.runtime.export import write_bundle
from engine.simulator import Population, simulate
from engine.training.data.dataset import Dataset
from engine.training.encoder.softmax import ColumnSampler, Softmax
from engine.training.pipeline import train
from schemas.errors import StreamrecError
from schemas.event_types import EventType
from tests.support.models import NOW_MS, histories_of, recommender_of, small_config


def served(model, folder):
    write_bundle(model, folder)
    return recommender_of(Bundle.load(folder))


def hit_rates(recommender, past, future):
    """Ours and popularity's, on each later click."""
    histories, ours, popularity = histories_of(past), [], []
    popular = dict(Counter(e.item_id for e in past if e.type == EventType.CLICK).most_common(10))
    for event in future:
        history = histories[event.user_id]
        if event.type == EventType.CLICK:
            (listed,) = recommender.recommend([history], 10)
            ours.append(event.item_id in {item.item_id for item in listed.items})
            popularity.append(event.item_id in popular)
        history.add(event)
    return np.mean(ours), np.mean(popularity)


def test_the_model_beats_popularity_on_later_events(trained):
    ours, popularity = hit_rates(recommender_of(trained.bundle), trained.past, trained.future)
    assert ours > 3 * popularity


def test_the_heads_tell_later_outcomes_apart(trained):
    recommender = recommender_of(trained.bundle)
    histories = histories_of(trained.past, trained.log.users)
    scores = {True: [], False: []}
    by_user = sorted(trained.future, key=lambda event: event.user_id)
    for event, following in pairwise(by_user):
        if event.type == EventType.IMPRESSION:
            (scored,) = recommender.score(histories[event.user_id], [event.item_id])
            scores[following.type == EventType.CLICK].append(scored.click)
    auc = (np.array(scores[True])[:, None] > np.array(scores[False])).mean()
    assert auc > 0.7


def test_the_esu_is_trained(trained):
    tower = trained.model.network.ranker.sequence
    assert tower.out.weight.abs().sum(1).min() > 0
    assert not torch.allclose(tower.esu.similarity_weight, torch.tensor([[4.0], [0.0]]))


@pytest.mark.slow
def test_a_sampled_softmax_with_sparse_updates_and_hnsw_learns_too(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("engine.training.pipeline._DENSE_UPDATES_UP_TO", 0)
    config = small_config(
        training__full_softmax_up_to=0, training__negatives=32, retrieval__exact_up_to=0
    )
    model = train(trained.log, config, NOW_MS)
    assert model.network.items.ids.sparse
    ours, popularity = hit_rates(served(model, tmp_path), trained.past, trained.future)
    assert ours > 3 * popularity


def test_the_hand_written_gradient_is_autograds(trained):
    data, random = Dataset.of(trained.log), np.random.default_rng(0)
    tokens = data.predictable[:50] - 1
    targets = data.tokens[tokens + 1, :1].astype(np.int64)
    vectors, table = (torch.randn(n, 8, requires_grad=True) for n in (50, data.item_count))
    softmax = Softmax(data, ColumnSampler(data, TrainingConfig())(targets[:, 0], random), table)
    by_hand = softmax.gradients(vectors, tokens, targets, np.ones((50, 1), np.float32))

    excluded = torch.zeros(50, data.item_count)
    excluded[:, 0] = excluded[range(50), data.tokens[tokens, 0]] = -torch.inf
    logits = vectors @ table.T + excluded
    torch.nn.functional.cross_entropy(
        logits, torch.from_numpy(targets[:, 0]), reduction="sum"
    ).backward()
    torch.testing.assert_close(by_hand, (vectors.grad, table.grad))


def test_training_is_repeatable_and_invents_no_heads(tmp_path):
    log = simulate(Population(users=60, items=500, steps=6, impressions=False))
    clicks = Log(log.events.filter(type=EventType.CLICK))
    first, second = (train(clicks, small_config(training__max_epochs=2), NOW_MS) for _ in range(2))
    torch.testing.assert_close(
        first.network.state_dict(), second.network.state_dict(), rtol=0, atol=0
    )
    (listed,) = served(first, tmp_path).recommend([histories_of(clicks.iter_events())["u0"]], 1)
    assert listed.scores_given == "interaction"
    assert (listed.items[0].play, listed.items[0].favourite, listed.items[0].watch_ms) == (
        None,
    ) * 3


SHAPES = {
    "one user": [("u", f"i{n % 30}", 1, 1000 * n) for n in range(150)],
    "two events each": [(f"u{n // 2}", f"i{n % 9}", 0, n) for n in range(240)],
    "two items": [(f"u{n // 20}", f"i{n % 2}", 0, n) for n in range(200)],
    "no item twice": [(f"u{n // 5}", f"i{n}", 2, 0) for n in range(200)],
    "impressions only late": [
        (f"u{n % 10}", f"i{n % 23}", 4 * (n > 150), n * 10**6) for n in range(500)
    ],
    "impressions only early": [
        (f"u{n % 10}", f"i{n % 23}", 4 * (n < 350), n * 10**6) for n in range(500)
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_odd_little_logs_train_and_serve(shape, tmp_path):
    log = Log(
        pl.DataFrame([(*row, None, None) for row in SHAPES[shape]], EVENT_COLUMNS, orient="row")
    )
    config = small_config(model__layers=1, training__max_epochs=1, ranker__max_epochs=1)
    recommender = served(train(log, config, NOW_MS), tmp_path)
    lists = recommender.recommend(list(histories_of(log.iter_events()).values()), 5)
    assert all(each.items and np.isfinite(each.items[0].score) for each in lists)


@pytest.mark.parametrize("events", [0, 50])
def test_too_little_data_says_how_much_is_needed(trained, events):
    with pytest.raises(StreamrecError, match="at least 100 steps"):
        train(Log(trained.log.events[:events]), small_config(), NOW_MS)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"model.depth": "2"}, "unknown training key"),
        ({"model.width": "30"}, "multiple"),
        ({"model.layers": "x"}, "layers"),
    ],
)
def test_a_bad_setting_is_named(overrides, cause):
    with pytest.raises(StreamrecError, match=cause):
        configure("quick", overrides)
