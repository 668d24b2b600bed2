"""Arrays of scores as the messages' items."""

from collections.abc import Iterable, Sequence
from itertools import islice, repeat
from typing import Any

import numpy as np

from engine.arrays import Array, Floats, Ints
from schemas.recommendation import TASKS, ScoredItem

_DECIMALS = 6


def scored_items(
    item_ids: Array, blended: Floats, scores: Floats, lengths: Ints, tasks: Sequence[str]
) -> list[list[ScoredItem]]:
    """From a row for each user, in the list's order."""
    columns = [item_ids.tolist(), _rounded(blended), _rounded(scores[..., 0])]
    return [
        list(islice(map(ScoredItem, *row, strict=False), length))
        for length, *row in zip(
            lengths.tolist(), *columns, *task_columns(scores, tasks), strict=False
        )
    ]


def task_columns(scores: Floats, tasks: Sequence[str]) -> list[Iterable[Iterable[Any]]]:
    """For each task, each user's values as they go on the wire; None where it has no head."""
    columns: list[Iterable[Iterable[Any]]] = []
    for column, task in enumerate(TASKS, 1):
        if task not in tasks:
            columns.append(repeat(repeat(None)))
        elif task == "watch_ms":
            columns.append(np.rint(scores[..., column] * 1000).astype(np.int64).tolist())
        else:
            columns.append(_rounded(scores[..., column]))
    return columns


def _rounded(values: Floats) -> list[list[float]]:
    rounded: list[list[float]] = values.astype(np.float64).round(_DECIMALS).tolist()
    return rounded
