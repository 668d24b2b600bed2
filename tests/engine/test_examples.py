"""What training makes of a log."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.log import EVENT_COLUMNS, Log
from engine.training.data.dataset import Dataset
from engine.training.data.labels import task_examples
from engine.training.encoder.windows import Spans, batches, random_windows
from schemas.event_types import EventType

MINUTE = 60_000
WINDOW = 30 * MINUTE


def dataset(script, users=1):
    """`script` is (type, item, minute[, watch]) rows, which every user follows."""
    rows = [
        (f"u{user:03}", item, EventType[kind.upper()], minute * MINUTE, *(watch or [None]), None)
        for user in range(users)
        for kind, item, minute, *watch in script
    ]
    return Dataset.of(Log(pl.DataFrame(rows, EVENT_COLUMNS, orient="row")))


def names(data, items):
    return data.catalogue.vocabulary.item_ids[items].tolist()


def targets(data):
    return names(data, data.tokens[data.predictable, 0])


def test_the_target_is_the_next_other_item():
    data = dataset(
        [
            ("click", "a", 0),
            ("play", "a", 1),
            ("favourite", "a", 2),
            ("impression", "x", 3),
            ("dislike", "y", 4),
            ("click", "b", 5),
            ("play", "a", 6),
            ("click", "c", 7),
        ]
    )
    assert not data.exclude_seen
    assert targets(data) == ["b", "a", "c"]


def test_a_late_favourite_is_no_return_to_the_item():
    data = dataset(
        [("click", "a", 0), ("click", "b", 1), ("favourite", "a", 999), ("click", "c", 1000)]
    )
    assert data.exclude_seen
    assert targets(data) == ["b", "c"]


def test_an_outcome_joins_its_latest_impression_within_the_window():
    data = dataset(
        [
            ("impression", "a", 0),
            ("impression", "a", 1),
            ("click", "a", 2),
            ("play", "a", 3, 8000),
            ("click", "b", 4),  # arrived before its impression
            ("impression", "b", 4),
            ("impression", "c", 5),
            ("click", "c", 36),  # too late
            ("impression", "d", 100),  # still open
        ],
        users=60,
    )
    examples = task_examples(data, WINDOW, 100 * MINUTE, 0)
    first = examples.take(examples.users == 0)
    assert (examples.given, examples.tasks) == ("impression", ["click", "play", "watch_ms"])
    assert names(data, first.items) == ["a", "a", "b", "c"]
    assert first.labels[:, :2].tolist() == [[0, 0], [1, 1], [1, 0], [0, 0]]
    np.testing.assert_equal(first.labels[:, 3], [np.nan, 8, np.nan, np.nan])
    assert first.until.tolist() == [0, 1, 4, 6]


def test_without_impressions_play_is_given_a_take_up():
    data = dataset(
        [("click", "a", 0), ("play", "a", 1), ("click", "b", 2), ("click", "c", 99)], users=20
    )
    examples = task_examples(data, WINDOW, 100 * MINUTE, 0)
    taken = examples.take((examples.users == 0) & (examples.labels[:, 0] == 1))
    assert (examples.given, examples.tasks) == ("interaction", ["click", "play"])
    np.testing.assert_equal(taken.labels[:, 1], [1, 0, np.nan])
    assert np.isnan(examples.labels[examples.labels[:, 0] == 0, 1:]).all()


@given(
    st.lists(st.integers(1, 200), min_size=1, max_size=20), st.integers(2, 70), st.integers(0, 99)
)
@pytest.mark.parametrize("batch_tokens", [64, 1000])
def test_an_epoch_has_every_token_once(batch_tokens, lengths, window, seed):
    ends, random = np.cumsum(lengths), np.random.default_rng(seed)
    windows = random_windows(Spans(ends - lengths, ends), window, random)
    seen = [batch.tokens[batch.real] for batch in batches(windows, batch_tokens, random)]
    assert sorted(np.concatenate(seen)) == list(range(ends[-1]))
    assert (windows.ends - windows.starts).max() <= window
    assert set(ends) <= set(windows.ends)
