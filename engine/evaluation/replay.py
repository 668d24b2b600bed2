"""Collects predictions for a split's test events, a row for each."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from engine.arrays import Ints
from engine.evaluation.baselines import TrendingBaseline, counted_baselines
from engine.evaluation.past_catalogue import PastCatalogue
from engine.evaluation.split import Split
from engine.history.history import History
from engine.search.live_counts import WARM_UP_EVENTS
from engine.serving.recommender import Recommender
from engine.training.data.holdout import rows_of_random_users
from engine.training.data.item_statistics import item_means
from engine.training.data.labels import WATCH, TaskExamples
from engine.training.data.timeline import Timeline
from engine.training.progress import Progress

MAX_TARGETS = 50_000
_MAX_TASK_EXAMPLES = 200_000


def tested_targets(split: Split) -> Ints:
    return split.targets[_some_users(split.data.users[split.targets], MAX_TARGETS)]


def target_ids(split: Split, targets: Ints) -> list[str]:
    ids: list[str] = split.data.catalogue.vocabulary.item_ids[split.data.items[targets]].tolist()
    return ids


def list_predictions(
    split: Split, recommender: Recommender, k: int, progress: Progress
) -> pl.DataFrame:
    """Each system's list before each target, from all that the user had done by then."""
    assert recommender.model
    data, targets = split.data, tested_targets(split)
    served, trending = {}, TrendingBaseline(split, recommender.model.exclude_seen)
    fallbacks = {}
    for batch in moments(split, targets, [recommender]):
        lists = recommender.recommend([history for _, history in batch], k)
        for (event, history), own in zip(batch, lists, strict=True):
            served[event] = [item.item_id for item in own.items]
            fallbacks[event] = trending.items(history, event, k)
        progress("Evaluating lists", len(served) / len(targets))
    systems = {"model": list(map(served.__getitem__, targets.tolist()))}
    systems["trending"] = list(map(fallbacks.__getitem__, targets.tolist()))
    for name, own_lists in counted_baselines(split, targets, recommender.model.exclude_seen, k):
        pairs = zip(own_lists, systems["trending"], strict=True)
        systems[name] = [list(dict.fromkeys(own + fill))[:k] for own, fill in pairs]
    lengths = np.searchsorted(data.token_events, targets) - data.token_starts[data.users[targets]]
    context = pl.DataFrame(
        {
            "user": data.users[targets],
            "history": lengths,
            "target": target_ids(split, targets),
        }
    )
    return pl.concat(
        context.with_columns(system=pl.lit(system), items=pl.Series(own, dtype=pl.List(pl.String)))
        for system, own in systems.items()
    )


def task_predictions(
    split: Split, examples: TaskExamples, recommender: Recommender, progress: Progress
) -> pl.DataFrame:
    """With users and live counts as at the cut, so this goes before the lists.

    A state that moved on between a user's test examples would raise AUC and wreck GAUC.
    """
    data = split.data
    tested = examples.until >= split.cuts[examples.users]
    means = item_means(data, examples.take(~tested))
    examples = examples.take(tested)
    examples = examples.take(_some_users(examples.users, _MAX_TASK_EXAMPLES))

    scores = np.empty(examples.labels.shape)
    trained_on = np.flatnonzero(data.is_positive & ~split.is_test)
    latest = trained_on[np.argsort(data.order[trained_on])[-WARM_UP_EVENTS:]]
    recommender.count(split.interactions(latest))
    for rows in _by_user(examples.users):
        user = examples.users[rows[0]]
        item_ids = data.catalogue.vocabulary.item_ids[examples.items[rows]].tolist()
        scored = recommender.score(split.history(user, split.cuts[user]), item_ids)
        values = [[getattr(each, task, None) for task in examples.columns] for each in scored]
        scores[rows] = np.array(values, float)
        progress("Evaluating the task heads", (rows[-1] + 1) / len(examples))
    scores[:, WATCH] /= 1000
    baseline = means[examples.items]

    known = ~np.isnan(examples.labels + scores)
    return pl.concat(
        pl.DataFrame(
            {
                "user": examples.users,
                "label": examples.labels[:, column].astype(float),
                "score": predicted[:, column],
            }
        )
        .filter(known[:, column])
        .with_columns(system=pl.lit(system), task=pl.lit(task))
        for column, task in enumerate(examples.columns)
        for system, predicted in (("model", scores), ("item's mean", baseline))
        # Without impressions the negatives are drawn by popularity, which no item's mean can beat.
        if system == "model" or (task, examples.given) != ("click", "interaction")
    )


def moments(
    split: Split, targets: Ints, recommenders: Sequence[Recommender]
) -> Iterator[list[tuple[int, History]]]:
    """Yields targets of distinct users, each with its user's history up to it.

    Meanwhile the recommenders get the catalogue and everyone's events, as a worker would have.
    """
    data, catalogue = split.data, PastCatalogue(split)
    timeline = Timeline(data, targets, data.is_chronological)
    last_targets = dict(zip(data.users[targets].tolist(), targets.tolist(), strict=True))
    histories: dict[int, History] = {}
    for recommender in recommenders:
        recommender.update_catalogue(catalogue.at_the_cut)
    for rows in timeline.rounds():
        if len(events := timeline.interactions_before(rows)):
            interactions = split.interactions(events)
            released = catalogue.released_by(interactions.item_ids)
            for recommender in recommenders:
                recommender.update_catalogue(released)
                recommender.count(interactions)
        batch = []
        for target in targets[rows].tolist():
            user = int(data.users[target])
            history = _extended(split, histories.pop(user, None), user, target)
            if target != last_targets[user]:
                histories[user] = history
            batch.append((target, history))
        yield batch


def _extended(split: Split, history: History | None, user: int, until: int) -> History:
    if history is None:
        return split.history(user, until)
    for event in range(split.data.starts[user] + len(history), until):
        history.add(split.event(event))
    return history


def _by_user(users: Ints) -> list[Ints]:
    rows: list[Ints] = list(np.split(np.arange(len(users)), np.flatnonzero(np.diff(users)) + 1))
    return rows if len(users) else []


def _some_users(users: Ints, limit: int) -> Ints:
    return rows_of_random_users(users, limit, np.random.default_rng(0))
