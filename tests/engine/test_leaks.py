"""Nothing after a position may change its features, its search results or its scores."""

import numpy as np
import polars as pl
import pytest
import torch
from msgspec.structs import replace

from engine.log import Log
from engine.search.mixture import SOURCES
from engine.training.data.catalogue import Catalogue
from engine.training.data.dataset import Dataset
from engine.training.data.holdout import hold_out
from engine.training.data.item_statistics import statistics_before
from engine.training.data.labels import task_examples
from engine.training.encoder.checkpoint import Checkpoint
from engine.training.encoder.fit import EncoderFit
from engine.training.pipeline import new_network
from engine.training.progress import silent
from engine.training.ranker.examples import Replay
from engine.training.ranker.fit import SequenceFit
from tests.support.models import NOW_MS

WINDOW_MS = 1_800_000


@pytest.fixture
def same_vocabulary(trained, monkeypatch):
    """Items are numbered by popularity, and a renumbering is no leak."""
    catalogue = Catalogue.of(trained.log)
    monkeypatch.setattr(Catalogue, "of", lambda log: catalogue)


def with_another_future(log, changed):
    """Other items and watch times, and plays turned into favourites, wherever `changed` holds."""
    others = {
        "item_id": pl.col("item_id").shuffle(seed=1),
        "type": pl.col("type").replace(1, 2),
        "watch_ms": pl.lit(1, pl.Int64),
    }
    columns = (
        pl.when(changed).then(other).otherwise(pl.col(name)).alias(name)
        for name, other in others.items()
    )
    return Log(log.events.with_columns(*columns), log.items, log.users)


@pytest.mark.parametrize("share", [0.1, 0.6])
def test_the_rankers_inputs_and_scores_ignore_the_future(trained, same_vocabulary, share):
    model, moment = trained.model, trained.log.events["timestamp"].quantile(share)
    original = Dataset.of(trained.log)
    changed = Dataset.of(with_another_future(trained.log, pl.col("timestamp") >= moment))
    # Before each user's first changed event, and before a later one.
    cuts = original.cuts_after(original.times < moment)
    users = np.flatnonzero((cuts > original.starts[:-1]) & (cuts + 3 < original.starts[1:]))
    until = np.column_stack([cuts[users], cuts[users] + 3]).ravel()

    def features_and_scores(data):
        replay = Replay(data, model.network.encoder, model.tables.search, model.config, live=True)
        examples = replay.before(until, [(source, 4) for source in SOURCES])
        tower = model.network.ranker.sequence
        fit = SequenceFit(tower, replay.item_table, replay.is_trained, model.config)
        with torch.no_grad():
            logits = fit.forward(examples, np.arange(len(until)))
        return [
            examples.user_vectors,
            examples.counts,
            *examples.found,
            *logits,
        ]

    for ours, theirs in zip(*map(features_and_scores, (original, changed)), strict=True):
        np.testing.assert_allclose(ours[::2], theirs[::2], atol=1e-5)
        assert not np.allclose(ours[1::2], theirs[1::2], atol=1e-5)


def test_item_statistics_ignore_an_examples_own_and_later_outcomes(trained):
    data = Dataset.of(trained.log)
    examples = task_examples(data, WINDOW_MS, NOW_MS, 0)
    original = statistics_before(data, examples, examples)
    middle = np.quantile(examples.order, 0.53)
    examples.labels[examples.order >= middle, :3] = 1
    changed = statistics_before(data, examples, examples)
    early = examples.order <= np.sort(examples.order[examples.order >= middle])[0]
    np.testing.assert_array_equal(original[early], changed[early])
    assert not np.array_equal(original, changed)


def test_the_encoder_learns_nothing_from_held_out_events_before_its_final_fit(
    trained, same_vocabulary
):
    original = Dataset.of(trained.log)
    cuts = hold_out(original, task_examples(original, WINDOW_MS, NOW_MS, 0), 5000, 0)
    held = np.zeros(len(original.users), bool)
    held[original.arrivals] = np.arange(len(held)) >= cuts[original.users]
    # Renamed one to one, so that the same events stay take-ups.
    renamed = pl.format("t{}", (pl.col("item_id").str.slice(1).cast(int) + 150) % 300)
    events = trained.log.events.with_columns(
        item_id=pl.when(held).then(renamed).otherwise("item_id")
    )
    changed = Dataset.of(Log(events, trained.log.items, trained.log.users))

    def weights(data):
        config = replace(
            trained.model.config, training=replace(trained.model.config.training, max_epochs=1)
        )
        network = new_network(data, config)
        EncoderFit(network.items, network.encoder, data, cuts, config).fit(
            silent, Checkpoint(None, config)
        )
        return network.state_dict()

    torch.testing.assert_close(weights(original), weights(changed), rtol=0, atol=0)
