"""What the counts say about each item: its rates, smoothed towards those of like content."""

import numpy as np

from engine import features as f
from engine.arrays import Floats, Ints
from engine.training.catalogue import Catalogue
from engine.training.labels import WATCH, TaskExamples

_SNAPSHOTS = 16
_PRIOR_WEIGHTS = np.array([15.0, 15.0, 150.0, 3.0])  # in examples, for each task
_WITHOUT_LABELS = np.array([0.5, 0.5, 0.5, 30.0])


def item_statistics(examples: TaskExamples, catalogue: Catalogue) -> Floats:
    """[items, ITEM_STATISTICS]"""
    size = len(catalogue.content)
    trials = _sums(examples.items, (~np.isnan(examples.labels)).astype(float), size)
    totals = _sums(examples.items, np.nan_to_num(examples.labels), size)
    overall = (totals.sum(0) + _WITHOUT_LABELS) / (trials.sum(0) + 1)
    by_content = _rates_of_like_content(catalogue.content, totals, trials, overall)
    prior = by_content.copy()
    prior[:, WATCH] = _watch_by_duration(catalogue.durations_ms, totals, trials, overall[WATCH])
    rates = (totals + _PRIOR_WEIGHTS * prior) / (trials + _PRIOR_WEIGHTS)
    shown = trials.max(1)
    columns = [
        _logit(rates[:, :WATCH]),
        np.log(np.maximum(rates[:, WATCH], 1e-3)),
        shown / (shown + _PRIOR_WEIGHTS[0]),
        np.log(0.1 + shown / max(shown.mean(), 1e-9)),
        np.log1p(catalogue.durations_ms / 1000),
        _logit(by_content[:, : f.FAVOURITE]),
    ]
    return np.column_stack(columns).astype(np.float32)


def statistics_before(examples: TaskExamples, catalogue: Catalogue) -> Floats:
    """Each example's item as a snapshot from before the example describes it."""
    statistics = np.empty((len(examples), f.ITEM_STATISTICS), np.float32)
    bounds = np.quantile(examples.order, np.arange(_SNAPSHOTS) / _SNAPSHOTS, method="lower")
    snapshots = np.searchsorted(bounds, examples.order, "right")
    for snapshot in np.unique(snapshots):
        own = snapshots == snapshot
        earlier = item_statistics(examples.take(snapshots < snapshot), catalogue)
        statistics[own] = earlier[examples.items[own]]
    return statistics


def _rates_of_like_content(
    content: Ints, totals: Floats, trials: Floats, overall: Floats
) -> Floats:
    """The mean rate of the other items that share each of an item's labels."""
    items, places = np.nonzero(content)
    labels, size = content[items, places], int(content.max()) + 1
    other_totals = _sums(labels, totals[items], size)[labels] - totals[items]
    other_trials = _sums(labels, trials[items], size)[labels] - trials[items]
    rates = (other_totals + 2 * _PRIOR_WEIGHTS * overall) / (other_trials + 2 * _PRIOR_WEIGHTS)
    count = np.count_nonzero(content, axis=1)[:, None]
    return np.where(count > 0, _sums(items, rates, len(content)) / np.maximum(count, 1), overall)


def _watch_by_duration(durations_ms: Floats, totals: Floats, trials: Floats, mean: float) -> Floats:
    bands = (2 * np.log2(1 + durations_ms / 1000)).astype(np.int64)
    seconds, plays = np.bincount(bands, totals[:, WATCH]), np.bincount(bands, trials[:, WATCH])
    watch: Floats = ((seconds + mean) / (plays + 1))[bands]
    return watch


def _sums(groups: Ints, values: Floats, size: int) -> Floats:
    return np.column_stack([np.bincount(groups, column, size) for column in values.T])


def _logit(rates: Floats) -> Floats:
    rates = rates.clip(1e-6, 1 - 1e-6)
    return np.log(rates / (1 - rates))
