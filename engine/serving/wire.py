"""Arrays of scores as the messages' items."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice, repeat
from typing import Any

import numpy as np

from engine.arrays import Array, Floats, Ints
from schemas.recommendation import TASKS, ScoredItem, TaskScores, with_declared_scores

_DECIMALS = 6


class Heads:
    """One model's task heads, and the messages that have a field for each."""

    def __init__(self, tasks: Sequence[str], learned: Collection[str]) -> None:
        self.columns = [task if task in learned else None for task in tasks]
        self._column_of = {task: column for column, task in enumerate(self.columns, 1) if task}
        declared = tuple(task for task in self._column_of if task not in TASKS)
        self._item = with_declared_scores(ScoredItem, declared)
        self._task_scores = with_declared_scores(TaskScores, declared)

    def scored_items(
        self, item_ids: Array, blended: Floats, scores: Floats, lengths: Ints
    ) -> list[list[ScoredItem]]:
        """Takes a row for each user, in the list's order."""
        columns = [item_ids.tolist(), _rounded(blended), _rounded(scores[..., 0])]
        tasks = self._task_columns(scores, self._item.__struct_fields__[len(columns) :])
        return [
            list(islice(map(self._item, *row, strict=False), length))
            for length, *row in zip(lengths.tolist(), *columns, *tasks, strict=False)
        ]

    def task_scores(
        self, user_id: str, item_ids: Sequence[str], scores: Floats
    ) -> list[TaskScores]:
        """Takes the scores of a batch of one user."""
        tasks = self._task_columns(scores, self._task_scores.__struct_fields__[2:])
        rows = (next(iter(column)) for column in tasks)
        return list(map(self._task_scores, repeat(user_id), item_ids, *rows, strict=False))

    def _task_columns(self, scores: Floats, fields: Sequence[str]) -> list[Iterable[Iterable[Any]]]:
        """Returns each user's values for each field, up to the last field that has a head."""
        columns: list[Iterable[Iterable[Any]]] = []
        for field in fields[: 1 + max(map(fields.index, self._column_of), default=-1)]:
            if (column := self._column_of.get(field)) is None:
                columns.append(repeat(repeat(None)))
            elif field == "watch_ms":
                columns.append(np.rint(scores[..., column] * 1000).astype(np.int64).tolist())
            else:
                columns.append(_rounded(scores[..., column]))
        return columns


def _rounded(values: Floats) -> list[list[float]]:
    rounded: list[list[float]] = values.astype(np.float64).round(_DECIMALS).tolist()
    return rounded
