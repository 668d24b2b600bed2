"""Collects predictions for a split's test events, a row for each."""

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
import polars as pl

from engine import features as f
from engine.arrays import Ints
from engine.evaluation.baselines import Baselines
from engine.evaluation.split import Split
from engine.history.history import History
from engine.serving.recommender import Recommender
from engine.training.data.holdout import rows_of_random_users
from engine.training.data.item_statistics import item_means
from engine.training.data.labels import WATCH, TaskExamples
from engine.training.progress import Progress
from engine.training.ranker.examples import moments_before
from schemas.event import Event, EventType
from schemas.recommendation import TASKS

MAX_TARGETS = 50_000
_MAX_TASK_EXAMPLES = 200_000
_USERS_AT_ONCE = 256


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
    baselines = Baselines(split, recommender.model.exclude_seen)
    rows = {}
    for batch in moments(split, targets):
        lists = recommender.recommend([history for _, history in batch], k)
        for (event, history), served in zip(batch, lists, strict=True):
            rows[event] = [
                [item.item_id for item in served.items],
                baselines.trending(history, event, k),
            ]
        progress("Evaluating lists", len(rows) / len(targets))
    lengths = np.zeros(len(targets), np.int64)
    for places, states in moments_before(data, targets):
        lengths[places] = states.lengths
        for event, best in zip(
            targets[places].tolist(), baselines.co_visitation(states, k), strict=True
        ):
            rows[event].append(list(dict.fromkeys(best + rows[event][1]))[:k])  # trending fills up
    context = pl.DataFrame(
        {
            "user": data.users[targets],
            "history": lengths,
            "target": target_ids(split, targets),
        }
    )
    return pl.concat(
        context.with_columns(
            system=pl.lit(system),
            items=pl.Series(
                [rows[event][column] for event in targets.tolist()], dtype=pl.List(pl.String)
            ),
        )
        for column, system in enumerate(("model", "trending", "co-visitation"))
    )


def task_predictions(
    split: Split, examples: TaskExamples, recommender: Recommender, progress: Progress
) -> pl.DataFrame:
    """With each user as they stood at the cut. A state that moved on between a user's test
    examples would raise AUC and wreck GAUC."""
    data = split.data
    tested = examples.until >= split.cuts[examples.users]
    means = item_means(data, examples.take(~tested))
    examples = examples.take(tested)
    examples = examples.take(_some_users(examples.users, _MAX_TASK_EXAMPLES))

    scores = np.empty(examples.labels.shape)
    for rows in _by_user(examples.users):
        user = examples.users[rows[0]]
        item_ids = data.catalogue.vocabulary.item_ids[examples.items[rows]].tolist()
        scored = recommender.score(split.history(user, split.cuts[user]), item_ids)
        scores[rows] = np.array([[getattr(each, task) for task in TASKS] for each in scored], float)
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
        for column, task in enumerate(TASKS)
        for system, predicted in (("model", scores), ("item's mean", baseline))
    )


def moments(split: Split, targets: Ints) -> Iterator[list[tuple[int, History]]]:
    """Targets of distinct users, each with its user's history up to it."""
    users = _by_user(split.data.users[targets])
    for start in range(0, len(users), _USERS_AT_ONCE):
        walks = [_walk(split, targets[rows]) for rows in users[start : start + _USERS_AT_ONCE]]
        for batch in zip_longest(*walks):
            yield [moment for moment in batch if moment]


def _walk(split: Split, targets: Ints) -> Iterator[tuple[int, History]]:
    data, user = split.data, int(split.data.users[targets[0]])
    history = split.history(user, targets[0])
    for target in targets.tolist():
        for event in range(data.starts[user] + len(history), target):
            time, watch_ms, kind = data.events[event].tolist()
            item_id = data.catalogue.vocabulary.item_ids[data.items[event]]
            watched = None if watch_ms == f.NOT_WATCHED else watch_ms
            history.add(Event(history.user_id, item_id, EventType(kind), time, None, watched))
        yield target, history


def _by_user(users: Ints) -> list[Ints]:
    rows: list[Ints] = list(np.split(np.arange(len(users)), np.flatnonzero(np.diff(users)) + 1))
    return rows if len(users) else []


def _some_users(users: Ints, limit: int) -> Ints:
    return rows_of_random_users(users, limit, np.random.default_rng(0))
