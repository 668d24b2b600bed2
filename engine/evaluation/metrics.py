"""Metrics over rows of predictions, with 95% intervals over users."""

import math
from collections.abc import Callable, Mapping

import msgspec
import numpy as np
import polars as pl

Statistic = Callable[[pl.DataFrame], float | None]

_FEWEST_GROUPS, _GROUPS = 10, 30


class Estimate(msgspec.Struct):
    value: float
    low: float | None = None
    high: float | None = None


def estimates(rows: pl.DataFrame, statistics: Mapping[str, Statistic]) -> dict[str, Estimate]:
    """A jackknife over groups of users, since one user's rows are not independent. A statistic
    that the rows do not define is left out, and with too few users there is no interval."""
    count = min(_GROUPS, rows["user"].n_unique())
    groups, enough = (rows["user"].rank("dense") % _GROUPS).to_numpy(), count >= _FEWEST_GROUPS
    remainders = [rows.filter(groups != group) for group in np.unique(groups)] if enough else []
    results = {}
    for name, statistic in statistics.items():
        if (value := statistic(rows)) is None or not math.isfinite(value):
            continue
        results[name] = Estimate(round(value, 5))
        without = np.array(list(map(statistic, remainders)), float)
        if enough and np.isfinite(without).all():
            quantile = 1.96 + 2.6 / (count - 1)  # Student's, to within 1%
            margin = quantile * math.sqrt((count - 1) * without.var())
            results[name] = Estimate(
                round(value, 5), round(value - margin, 5), round(value + margin, 5)
            )
    return results


def statistic_of(expression: pl.Expr) -> Statistic:
    return lambda rows: rows.select(expression).item()


def with_ranks(lists: pl.DataFrame) -> pl.DataFrame:
    """Adds the target's place in `items`, from 1, or null."""
    ranks = [
        items.index(target) + 1 if target in items else None
        for items, target in lists.select("items", "target").iter_rows()
    ]
    return lists.with_columns(rank=pl.Series(ranks, dtype=pl.Float64))


_rank, _label, _score = pl.col("rank"), pl.col("label"), pl.col("score")
_clipped = _score.clip(1e-7, 1 - 1e-7)
_positives = _label.sum()
# Mann and Whitney's form of the area under the ROC curve.
_AUC = ((_score.rank() * _label).sum() - _positives * (_positives + 1) / 2) / (
    _positives * (pl.len() - _positives)
)


def _gauc(rows: pl.DataFrame) -> float | None:
    """Each user's AUC, weighted by their examples, over users with both outcomes."""
    users = rows.group_by("user").agg(auc=_AUC, weight=pl.len()).filter(pl.col("auc").is_finite())
    return statistic_of((pl.col("auc") * pl.col("weight")).sum() / pl.col("weight").sum())(users)


GAIN = (1 / (_rank + 1).log(2)).fill_null(0)
RANKING = {
    "hit_rate": statistic_of(_rank.is_not_null().mean()),
    "ndcg": statistic_of(GAIN.mean()),
    "mrr": statistic_of((1 / _rank).fill_null(0).mean()),
}
_CALIBRATION = {"calibration": statistic_of(_score.sum() / _label.sum())}  # predicted over true
OUTCOME = {
    "auc": statistic_of(_AUC),
    "gauc": _gauc,
    "log_loss": statistic_of(
        -(_label * _clipped.log() + (1 - _label) * (1 - _clipped).log()).mean()
    ),
    **_CALIBRATION,
}
WATCH_TIME = {
    "mae_seconds": statistic_of((_score - _label).abs().mean()),
    "rmse_seconds": statistic_of((_score - _label).pow(2).mean().sqrt()),
    **_CALIBRATION,
}


def calibration_curve(rows: pl.DataFrame) -> list[tuple[float, float]]:
    """The mean prediction and the mean outcome in each tenth of the predictions."""
    tenth = (_score.rank("ordinal") - 1) * 10 // pl.len()
    means = rows.group_by(tenth.alias("tenth")).agg(_score.mean(), _label.mean()).sort("tenth")
    return [(round(score, 5), round(label, 5)) for _, score, label in means.iter_rows()]
