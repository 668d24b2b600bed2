"""Examples for the task heads: what followed an impression or, without those, a take-up."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import polars as pl

from engine import features as f
from engine.arrays import Flags, Floats, Ints
from engine.training.data.dataset import Dataset
from engine.training.data.event_kinds import task_name
from schemas.recommendation import ScoresGiven

WATCH = -1  # the last task
_NO_TASK = -2
_MIN_IMPRESSIONS = 200
_MIN_LABELS = 10
_MAX_EXAMPLES = 1_000_000
_SAMPLED_NEGATIVES = 2


@dataclass(frozen=True)
class TaskExamples:
    """Sorted by user and time."""

    given: ScoresGiven
    columns: tuple[str, ...]  # the tasks
    users: Ints
    items: Ints
    until: Ints  # features come from the user's events before this one
    order: Ints  # the opening event's rank in the log
    labels: Floats  # [examples, tasks]: 0 or 1, then seconds watched; NaN where there is none

    def __len__(self) -> int:
        return len(self.users)

    def take(self, chosen: Ints | Flags) -> TaskExamples:
        users, items, until, order = (
            each[chosen] for each in (self.users, self.items, self.until, self.order)
        )
        return TaskExamples(
            self.given, self.columns, users, items, until, order, self.labels[chosen]
        )

    @property
    def tasks(self) -> list[str]:
        """Those that have labels."""
        return list(compress(self.columns, ~np.isnan(self.labels).all(0)))


def task_examples(data: Dataset, window_ms: int, now_ms: int, seed: int) -> TaskExamples:
    """An example whose window is still open at `now_ms` is left out: it is not a negative yet."""
    closed = data.times + window_ms <= now_ms
    impressions = np.flatnonzero(data.types == f.IMPRESSION)
    if closed[impressions].sum() >= _MIN_IMPRESSIONS:
        examples = _after_impressions(data, impressions, window_ms).take(closed[impressions])
        examples = _latest(examples, _MAX_EXAMPLES)
    else:
        examples = _after_take_ups(data, closed, window_ms, np.random.default_rng(seed))
    return _without_unlearnable(examples)


def _after_impressions(data: Dataset, impressions: Ints, window_ms: int) -> TaskExamples:
    # An outcome may share its impression's time and have arrived first, so ties stay out.
    new_moment = (np.diff(data.times, prepend=-1) != 0) | (np.diff(data.users, prepend=-1) != 0)
    first_of_moment = np.maximum.accumulate(np.where(new_moment, np.arange(len(new_moment)), 0))
    return TaskExamples(
        "impression",
        data.layout.tasks,
        data.users[impressions],
        data.items[impressions],
        first_of_moment[impressions],
        data.order[impressions],
        _outcomes(data, impressions, window_ms),
    )


def _after_take_ups(
    data: Dataset, closed: Flags, window_ms: int, random: np.random.Generator
) -> TaskExamples:
    """`click` tells a take-up from items drawn by popularity; the rest are given the take-up."""
    events = data.token_events[data.visits]
    labels = _outcomes(data, events, window_ms)
    labels[:, f.CLICK] = 1
    if closed.any():  # in a log without times no window ever closes
        labels[~closed[events], f.PLAY :] = np.nan
    taken = TaskExamples(
        "interaction",
        data.layout.tasks,
        data.users[events],
        data.items[events],
        events,
        data.order[events],
        labels,
    )
    popularity = np.bincount(taken.items, minlength=data.item_count) ** 0.75
    taken = _latest(taken, _MAX_EXAMPLES // (1 + _SAMPLED_NEGATIVES), within_users=True)

    examples = taken.take(np.repeat(np.arange(len(taken)), 1 + _SAMPLED_NEGATIVES))
    negative = np.arange(len(examples)) % (1 + _SAMPLED_NEGATIVES) > 0
    examples.items[negative] = random.choice(
        data.item_count, int(negative.sum()), p=popularity / popularity.sum()
    )
    examples.labels[negative] = np.nan
    examples.labels[negative, f.CLICK] = 0
    return examples


def _outcomes(data: Dataset, openers: Ints, window_ms: int) -> Floats:
    """Each outcome joins the latest opener of its user and item within the window."""
    tasks = {task: column for column, task in enumerate(data.layout.tasks)}
    columns = np.array([tasks.get(task_name(*kind) or "", _NO_TASK) for kind in data.kinds])
    events = pl.DataFrame(
        {
            "pair": data.users.astype(np.int64) * data.item_count + data.items,
            "time": data.times,
            "task": columns[data.kind_of],
            "watch": data.events["watch_ms"].astype(np.int64),
        }
    )
    opened = events[openers].select("pair", "time").with_row_index("example")
    joined = (
        events.filter(pl.col("task") != _NO_TASK)
        .join_asof(opened, on="time", by="pair", tolerance=window_ms, check_sortedness=False)
        .drop_nulls("example")
    )
    labels = np.zeros((len(openers), len(tasks)), np.float32)
    labels[joined["example"].to_numpy(), joined["task"].to_numpy()] = 1
    watched = (
        joined.filter(pl.col("task") == f.PLAY, pl.col("watch") != f.NOT_WATCHED)
        .group_by("example")
        .agg(pl.col("watch").mean())
    )
    labels[:, WATCH] = np.nan
    labels[watched["example"].to_numpy(), WATCH] = watched["watch"].to_numpy() / 1000
    return labels


def _latest(examples: TaskExamples, limit: int, within_users: bool = False) -> TaskExamples:
    """The newest in the log or, to match a hold-out of each user's tail, in each history."""
    if len(examples) <= limit:
        return examples
    age = -examples.order
    if within_users:
        age = np.searchsorted(examples.users, examples.users, "right") - np.arange(len(examples))
    return examples.take(np.sort(np.argpartition(age, limit)[:limit]))


def _without_unlearnable(examples: TaskExamples) -> TaskExamples:
    labels = examples.labels.copy()
    positives, negatives = (labels > 0).sum(0), (labels == 0).sum(0)
    negatives[WATCH] = _MIN_LABELS
    labels[:, np.minimum(positives, negatives) < _MIN_LABELS] = np.nan
    return replace(examples, labels=labels)
