from itertools import pairwise

import msgspec
import polars as pl

from engine.evaluation import metrics
from engine.evaluation.metrics import Estimate
from engine.evaluation.replay import list_predictions, task_predictions
from engine.evaluation.split import Split
from engine.serving.recommender import Recommender
from engine.training.data.labels import task_examples
from engine.training.progress import Progress, silent
from schemas.recommendation import ScoresGiven

Systems = dict[str, dict[str, Estimate]]
"""Each system's metrics."""

_HISTORY_BOUNDS = (1, 5, 20, 100, 500, 2**62)
_FEWEST_EXAMPLES = 100  # of a slice that is shown


class Slice(msgspec.Struct):
    examples: int
    systems: Systems


class Task(Slice):
    calibration_curve: list[tuple[float, float]]


class Lead(msgspec.Struct):
    """How far the model's NDCG lies above the best baseline's, on the same events."""

    baseline: str
    ndcg: Estimate


class Report(msgspec.Struct):
    split: str
    k: int
    training_events: int
    ranking: Slice
    lead: Lead
    by_history_length: dict[str, Slice]
    scores_given: ScoresGiven
    tasks: dict[str, Task]


def evaluate(
    split: Split, recommender: Recommender, k: int, now_ms: int, progress: Progress = silent
) -> Report:
    """Outcomes are known up to `now_ms`."""
    assert recommender.model
    model, items = recommender.model, recommender.model.facts.items
    examples = task_examples(split.data, model.config.training.attribution_ms, now_ms, seed=0)
    # A model that learned probabilities of one kind says nothing about the other.
    comparable = examples.given == model.facts.scores_given
    outcomes = (
        _by(task_predictions(split, examples, recommender, progress), "task") if comparable else {}
    )
    lists = metrics.with_ranks(list_predictions(split, recommender, k, progress))
    by_length = {
        f"{low}+" if high == _HISTORY_BOUNDS[-1] else f"{low}-{high - 1}": _ranking(own, items)
        for low, high in pairwise(_HISTORY_BOUNDS)
        if _examples(own := lists.filter(pl.col("history").is_between(low, high - 1)))
        >= _FEWEST_EXAMPLES
    }
    return Report(
        split.name,
        k,
        int((~split.is_test).sum()),
        _ranking(lists, items),
        _lead(lists),
        by_length,
        model.facts.scores_given,
        {task: _task(task, rows) for task, rows in outcomes.items()},
    )


def _examples(lists: pl.DataFrame) -> int:
    return int((lists["system"] == "model").sum())


def _lead(lists: pl.DataFrame) -> Lead:
    systems = _by(lists.with_columns(gain=metrics.GAIN), "system")
    ours = systems.pop("model")
    best = max(systems, key=lambda name: systems[name]["gain"].sum())
    gaps = ours.select("user", gap=ours["gain"] - systems[best]["gain"])
    return Lead(best, metrics.estimates(gaps, {"": metrics.statistic_of(pl.col("gap").mean())})[""])


def _ranking(lists: pl.DataFrame, catalogue_size: int) -> Slice:
    systems = {}
    for system, rows in _by(lists, "system").items():
        systems[system] = metrics.estimates(rows.select("user", "rank"), metrics.RANKING)
        listed = len(set().union(*rows["items"].to_list()))
        systems[system]["coverage"] = Estimate(round(min(1, listed / catalogue_size), 5))
    return Slice(len(lists) // len(systems), systems)


def _task(task: str, rows: pl.DataFrame) -> Task:
    statistics = metrics.WATCH_TIME if task == "watch_ms" else metrics.OUTCOME
    systems = _by(rows, "system")
    return Task(
        len(systems["model"]),
        {system: metrics.estimates(own, statistics) for system, own in systems.items()},
        metrics.calibration_curve(systems["model"]),
    )


def _by(rows: pl.DataFrame, column: str) -> dict[str, pl.DataFrame]:
    return {str(name): own for (name,), own in rows.group_by(column, maintain_order=True)}
