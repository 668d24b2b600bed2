"""What the counts say about each item: its rates, smoothed towards those of like content."""

import numpy as np

from engine import features as f
from engine.arrays import Floats, Ints
from engine.training.data.dataset import Dataset
from engine.training.data.labels import WATCH, TaskExamples

_SNAPSHOTS = 16
# The weight of a prior in examples: for clicks and plays, for rarer outcomes, and for watch time.
_COMMON_PRIOR, _RARE_PRIOR, _WATCH_PRIOR = 15.0, 150.0, 3.0
_HABIT_WEIGHT = 6.0
_USUAL_RATE, _USUAL_SECONDS = 0.5, 30.0  # without any labels


def item_statistics(data: Dataset, examples: TaskExamples, before: float = np.inf) -> Floats:
    """Returns [items, statistics], from the log up to the event whose rank is `before`."""
    catalogue, size = data.catalogue, data.item_count
    examples = examples.take(examples.order < before)
    take_ups = data.token_events[data.take_ups]
    taken = np.bincount(data.items[take_ups[data.order[take_ups] < before]], minlength=size)
    trials = _sums(examples.items, (~np.isnan(examples.labels)).astype(float), size)
    totals = _sums(examples.items, _without_users_habits(examples), size).clip(0)
    overall = _overall(totals, trials)
    by_content = _rates_of_like_content(catalogue.content, totals, trials, overall)
    prior = by_content.copy()
    prior[:, WATCH] = _watch_by_duration(catalogue.durations_ms, totals, trials, overall[WATCH])
    rates = _smoothed(totals, trials, prior)
    shown = trials.max(1)
    columns = [
        _logit(rates[:, :WATCH]),
        np.log(np.maximum(rates[:, WATCH], 1e-3)),
        shown / (shown + _COMMON_PRIOR),
        np.log(0.1 + shown / max(float(shown.mean()), 1e-9)),
        np.log(0.1 + taken / max(taken.mean(), 1e-9)),
        np.log1p(catalogue.durations_ms / 1000),
        _logit(by_content[:, : f.FAVOURITE]),
    ]
    return np.column_stack(columns).astype(np.float32)


def statistics_before(data: Dataset, counted: TaskExamples, examples: TaskExamples) -> Floats:
    """Each example's item as a snapshot from before the example describes it."""
    statistics = np.empty((len(examples), data.layout.item_statistics), np.float32)
    bounds = np.quantile(counted.order, np.arange(_SNAPSHOTS) / _SNAPSHOTS, method="lower")
    snapshots = np.searchsorted(bounds, examples.order, "right")
    for snapshot in np.unique(snapshots):
        own = snapshots == snapshot
        earlier = item_statistics(data, counted, bounds[snapshot - 1])
        statistics[own] = earlier[examples.items[own]]
    return statistics


def item_means(data: Dataset, examples: TaskExamples) -> Floats:
    """[items, tasks]: each item's own mean, smoothed towards the overall one."""
    trials = _sums(examples.items, (~np.isnan(examples.labels)).astype(float), data.item_count)
    totals = _sums(examples.items, np.nan_to_num(examples.labels), data.item_count)
    return _smoothed(totals, trials, _overall(totals, trials))


def _smoothed(totals: Floats, trials: Floats, prior: Floats, strength: float = 1) -> Floats:
    weights = np.full(totals.shape[1], _RARE_PRIOR)
    weights[: f.FAVOURITE], weights[WATCH] = _COMMON_PRIOR, _WATCH_PRIOR
    rates: Floats = (totals + strength * weights * prior) / (trials + strength * weights)
    return rates


def _overall(totals: Floats, trials: Floats) -> Floats:
    usual = np.full(totals.shape[1], _USUAL_RATE)
    usual[WATCH] = _USUAL_SECONDS
    overall: Floats = (totals.sum(0) + usual) / (trials.sum(0) + 1)
    return overall


def _without_users_habits(examples: TaskExamples) -> Floats:
    """Labels less what the user's other examples predict, so that an item is not credited with
    having been shown to eager users."""
    known, labels = (~np.isnan(examples.labels)).astype(float), np.nan_to_num(examples.labels)
    surprises = (labels - _overall(labels, known)) * known
    others, count = (
        _sums(examples.users, each, 0)[examples.users] - each for each in (surprises, known)
    )
    habits = others / (count + _HABIT_WEIGHT) * known
    habits[:, f.FAVOURITE :] = 0  # too rare or too uneven for a difference to mean much
    adjusted: Floats = labels - habits
    return adjusted


def _rates_of_like_content(
    content: Ints, totals: Floats, trials: Floats, overall: Floats
) -> Floats:
    """The mean rate of the other items that share each of an item's labels."""
    items, places = np.nonzero(content)
    labels, size = content[items, places], int(content.max()) + 1
    other_totals = _sums(labels, totals[items], size)[labels] - totals[items]
    other_trials = _sums(labels, trials[items], size)[labels] - trials[items]
    rates = _smoothed(other_totals, other_trials, overall, strength=2)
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
