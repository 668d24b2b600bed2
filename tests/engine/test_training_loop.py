import numpy as np
import pytest
import torch

from engine.config import ScheduledSampling, TrainingConfig
from engine.log import Log
from engine.simulator import Population, simulate
from engine.training.adaptation import adapted
from engine.training.data.dataset import Dataset
from engine.training.encoder.schedule import Schedule
from engine.training.encoder.scheduled_sampling import own_predictions, sampling_rate
from engine.training.encoder.softmax import ColumnSampler, Softmax
from engine.training.encoder.windows import Spans, batches
from engine.training.pipeline import train
from schemas.event_types import EventType
from tests.support.models import NOW_MS, small_config

LOG = simulate(Population(users=100, items=100, steps=12, impressions=False))


def test_an_interrupted_run_resumes_to_the_same_model(tmp_path):
    config, reported = small_config(ranker__max_epochs=1), []

    def interrupt(stage, done):
        if stage == "Training the encoder" and done > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(LOG, config, NOW_MS, interrupt, tmp_path / "run.pt")
    resumed = train(LOG, config, NOW_MS, lambda *each: reported.append(each), tmp_path / "run.pt")
    assert min(done for stage, done in reported if stage == "Training the encoder") == 0.5
    whole = train(LOG, config, NOW_MS)
    torch.testing.assert_close(
        resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0
    )

    reported.clear()
    other = small_config(ranker__max_epochs=1, training__seed=1)
    train(LOG, other, NOW_MS, lambda *each: reported.append(each), tmp_path / "run.pt")
    assert ("Training the encoder", 0) in reported


@pytest.mark.parametrize(
    "overrides",
    [
        {"training__precision": "bfloat16"},
        {"training__accumulation": 2, "training__batch_tokens": 128},
        {"scheduled_sampling__rate": 0.3, "scheduled_sampling__schedule": "inverse_sigmoid"},
        {
            "scheduled_sampling__rate": 0.3,
            "scheduled_sampling__top": 4,
            "scheduled_sampling__soft": True,
        },
    ],
)
def test_each_way_of_training_learns(overrides):
    model = train(
        LOG, small_config(ranker__max_epochs=1, retrieval__counted=0, **overrides), NOW_MS
    )
    vectors = torch.nn.functional.normalize(torch.from_numpy(model.tables.search.item_vectors[1:]))
    artists = torch.tensor([int(item_id[1:]) // 10 for item_id in model.names.items])
    nearest = (vectors @ vectors.T).fill_diagonal_(-1).argmax(1)
    assert (artists[nearest] == artists).float().mean() > 0.6


def test_a_task_with_no_weight_is_not_learned():
    ranker = train(LOG, small_config(training__max_epochs=1, loss__play=0), NOW_MS).network.ranker
    assert ranker.counts.out.weight.abs().sum(1).bool().tolist()[:2] == [True, False]


def test_falling_validation_stops_training_early_and_a_plateau_does_not():
    schedule = Schedule.of(100)
    assert [schedule.rate(epoch) for epoch in (0, 10, 60)] == [0.01, 1, 0.5]
    for epoch, quality in enumerate([0.1, 0.3, 0.299, 0.299, 0.299, 0.299, 0.2, 0.2, 0.2], 1):
        assert schedule.epochs == 100
        schedule.observe(epoch, quality)
    assert (schedule.epochs, schedule.rate(10.5), schedule.overfitted) == (12, 0.5, True)


def test_a_sparser_log_gets_more_regularisation_unless_the_user_chose():
    logs = [simulate(Population(500, items, 20, impressions=False)) for items in (30, 3000)]
    config = small_config(training__lookahead=0.01)
    dense, sparse = (adapted(config, Dataset.of(log)).training for log in logs)
    assert sparse.dropout > dense.dropout
    assert sparse.weight_decay > dense.weight_decay
    assert sparse.lookahead == dense.lookahead == 0.01


@pytest.mark.parametrize(("schedule", "early"), [("linear", 0.05), ("inverse_sigmoid", 0.0152)])
def test_the_sampling_rate_rises_on_its_schedule(schedule, early):
    rates = [sampling_rate(ScheduledSampling(0.2, schedule), done) for done in (0, 0.25, 0.5, 1)]
    assert rates == pytest.approx([0, early, 0.1, 0.2], abs=0.002)


def test_sampling_in_the_last_epochs_leaves_the_first_alone():
    config = ScheduledSampling(0.2, "last_epochs")
    assert [sampling_rate(config, done) for done in (0, 0.7, 0.8, 1)] == [0, 0, 0.2, 0.2]


def _predictions(config, logits_after):
    without_dislikes = Log(LOG.events.filter(LOG.events["type"] != EventType.DISLIKE))
    data, random = Dataset.of(without_dislikes), np.random.default_rng(0)
    (batch,) = batches(Spans(data.token_starts[:-1], data.token_starts[1:]), 10**6, random)
    true, identity = data.tokens[batch.tokens][..., 0], torch.eye(data.item_count)
    softmax = Softmax(data, ColumnSampler(data, TrainingConfig())(true, random), identity)

    def encode(inputs):
        return logits_after(inputs[..., 0], identity)

    predicted = own_predictions(batch, data, encode, softmax, config, 0.3, random)
    return predicted, true, data.run_starts[batch.tokens], batch.real


def test_scheduled_sampling_swaps_whole_items_for_the_prediction_before_them():
    def the_following_index(items, identity):
        return 100 * identity[items % (len(identity) - 1) + 1]

    predicted, true, opens, real = _predictions(ScheduledSampling(), the_following_index)
    inputs = true.copy()
    inputs[predicted.replaced] = predicted.items[:, 0]
    assert 0.2 < predicted.replaced[opens & real].mean() < 0.4
    expected = np.roll(true, 1, 1) % true.max() + 1
    assert (inputs == expected)[predicted.replaced & opens].all()
    assert (inputs == np.roll(inputs, 1, 1))[real & ~opens].all()
    assert (predicted.shares == 1).all()


@pytest.mark.parametrize("soft", [False, True])
def test_scheduled_sampling_can_keep_to_the_likeliest_items(soft):
    def three_to_one_for_the_next_two(items, identity):
        first = items % (len(identity) - 1) + 1
        return np.log(6) * identity[first] + np.log(2) * identity[first % (len(identity) - 1) + 1]

    config = ScheduledSampling(top=2, soft=soft)
    predicted, true, opens, _ = _predictions(config, three_to_one_for_the_next_two)
    own = opens[predicted.replaced]
    previous = np.roll(true, 1, 1)[predicted.replaced][own]
    steps = (predicted.items[own] - previous[:, None]) % true.max()
    assert set(steps.flat) == {1, 2}
    assert (predicted.shares[own] * (steps == 1)).sum(1).mean() == pytest.approx(0.75, abs=0.06)


def test_the_corrected_sample_estimates_the_whole_softmax():
    data, random = Dataset.of(LOG), np.random.default_rng(0)
    sampler = ColumnSampler(data, TrainingConfig(full_softmax_up_to=0, negatives=10))
    weights, totals = np.linspace(3, 1, data.item_count) * (np.arange(data.item_count) > 0), []
    for _ in range(2000):
        columns = sampler(random.choice(data.tokens[:, 0], 20), random)
        totals.append(weights[columns.items] @ np.exp(-columns.log_inclusion))
    assert np.mean(totals) == pytest.approx(weights.sum(), rel=0.03)
