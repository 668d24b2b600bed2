"""Decides whether a candidate may replace the active model."""

import msgspec
import numpy as np
import polars as pl

from engine.arrays import Flags
from engine.evaluation import metrics
from engine.evaluation.baselines import TrendingBaseline
from engine.evaluation.replay import moments, target_ids
from engine.evaluation.split import Split
from engine.log import Log
from engine.serving.recommender import Recommender
from engine.training.data.dataset import Dataset
from engine.training.data.fairness import fair_rows
from engine.training.data.holdout import rows_of_random_users
from engine.training.pipeline import TooLittleDataError
from engine.training.progress import Progress

MIN_TARGETS = 50
_MAX_TARGETS = 5000
_TEST_SHARE = 0.25  # of the new steps
_MIN_USERS = 10
_CLEAR_LEAD = 1.1  # with which a candidate may list fewer items
_COLLAPSE = 0.5  # of the items that the lists in service show
_K = 10


class Result(msgspec.Struct):
    ndcg: float
    hit_rate: float
    items_listed: int


class Verdict(msgspec.Struct):
    passed: bool
    reason: str
    targets: int
    results: dict[str, Result]  # of the candidate, trending and the active model


def recent_split(log: Log, known: Flags) -> Split | None:
    """The test is the newest of the events that are not `known`. None if they are too few."""
    if log.events.is_empty():
        raise TooLittleDataError(0)
    data = Dataset.of(log)
    cuts = data.cuts_after_last(known[data.arrivals])
    moves = data.token_events[data.moves]
    moves = moves[moves >= cuts[data.users[moves]]]
    moves = moves[fair_rows(data.users[moves])]
    enough_users = min(_MIN_USERS, data.user_count // 2)
    if len(moves) < MIN_TARGETS or len(np.unique(data.users[moves])) < enough_users:
        return None
    # However long the trainer was away, the candidate is judged on what follows soon after it.
    tested = int(np.clip(_TEST_SHARE * len(moves), MIN_TARGETS, _MAX_TARGETS))
    first = np.sort(data.order[moves])[-tested]
    return Split("time", log, data, np.maximum(cuts, data.cuts_after(data.order < first)))


def judge(
    split: Split, candidate: Recommender, active: Recommender | None, progress: Progress
) -> Verdict:
    assert candidate.model
    random = np.random.default_rng(0)
    users = split.data.users[split.targets]
    targets = split.targets[rows_of_random_users(users, _MAX_TARGETS, random)]
    systems = {"candidate": candidate} | ({"active": active} if active else {})
    trending = TrendingBaseline(split, candidate.model.exclude_seen)
    lists: dict[str, list[list[str]]] = {name: [] for name in [*systems, "trending"]}
    order: list[int] = []
    for batch in moments(split, targets, list(systems.values())):
        order += [event for event, _ in batch]
        lists["trending"] += [trending.items(history, event, _K) for event, history in batch]
        for name, recommender in systems.items():
            served = recommender.recommend([history for _, history in batch], _K)
            lists[name] += [[item.item_id for item in each.items] for each in served]
        progress("Judging", len(order) / len(targets))
    wanted = target_ids(split, np.array(order))
    return verdict({name: _result(own, wanted) for name, own in lists.items()}, len(targets))


def _result(lists: list[list[str]], targets: list[str]) -> Result:
    items = pl.Series(lists, dtype=pl.List(pl.String))
    rows = metrics.with_ranks(pl.DataFrame({"items": items, "target": targets}))
    ndcg, hit_rate = (round(metrics.RANKING[name](rows) or 0, 5) for name in ("ndcg", "hit_rate"))
    return Result(ndcg, hit_rate, len(set().union(*lists)))


def verdict(results: dict[str, Result], targets: int) -> Verdict:
    names = {"active": "the active model", "trending": "trending"}
    ours, rivals = results["candidate"], {names[n]: results[n] for n in names if n in results}
    # What the candidate would replace decides: the active model or, without one, trending.
    name, in_service = next(iter(rivals.items()))
    faults = []
    if ours.ndcg < in_service.ndcg:
        faults.append(f"NDCG@{_K} {ours.ndcg:.4f} is below {in_service.ndcg:.4f} of {name}")
    leads_clearly = ours.ndcg > _CLEAR_LEAD * in_service.ndcg
    if ours.items_listed < _COLLAPSE * in_service.items_listed and not leads_clearly:
        faults.append(
            f"coverage collapsed to {ours.items_listed:,} items "
            f"from {in_service.items_listed:,} of {name}"
        )
    beaten = " and ".join(f"{rival.ndcg:.4f} of {name}" for name, rival in rivals.items())
    reason = "; ".join(faults) or f"NDCG@{_K} {ours.ndcg:.4f} against {beaten}"
    return Verdict(not faults, f"{reason}, on {targets:,} recent events", targets, results)
