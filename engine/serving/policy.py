"""From scores to lists: the operator's blend, the order and the cut."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice, repeat
from typing import Any

import numpy as np

from engine.arrays import Array, Floats, Ints
from engine.features import UNKNOWN
from engine.serving.history import History
from engine.serving.trending import Trending
from schemas.recommendation import TASKS, ScoredItem

_DECIMALS = 6


@dataclass(frozen=True)
class Blend:
    """`score` is the product of the scores, each raised to its weight. Watch time is in minutes."""

    next: float = 1.0
    click: float = 0.0
    play: float = 0.2
    favourite: float = 0.05
    watch_ms: float = 0.0

    def apply(self, scores: Floats, tasks: Sequence[str]) -> Floats:
        weights = [self.next, *(getattr(self, task) if task in tasks else 0 for task in TASKS)]
        logs = np.log(np.maximum(scores, 1e-30)) @ np.array(weights, np.float32)
        blended: Floats = np.exp(logs.astype(np.float64) - weights[-1] * np.log(60))
        return blended


@dataclass(frozen=True)
class Policy:
    blend: Blend = field(default_factory=Blend)
    exclude_seen: bool | None = None  # None leaves it to what training measured


def ranked_lists(
    candidates: Ints, scores: Floats, blended: Floats, item_ids: Array, tasks: Sequence[str], k: int
) -> list[list[ScoredItem]]:
    real = candidates != UNKNOWN
    best = (
        np.arange(len(candidates))[:, None],
        np.argsort(np.where(real, -blended, np.inf), axis=1, kind="stable")[:, :k],
    )
    scores = scores[best]
    columns = [
        item_ids[candidates[best]].tolist(),
        _rounded(blended[best]),
        _rounded(scores[..., 0]),
        *task_columns(scores, tasks),
    ]
    return [
        list(islice(map(ScoredItem, *row), length))
        for length, *row in zip(real.sum(1).tolist(), *columns, strict=False)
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


def trending_list(
    trending: Trending, history: History, unavailable: Set[str], exclude_seen: bool | None, k: int
) -> list[ScoredItem]:
    """Where nothing says whether users come back to items, seen ones only fill the list up."""
    disliked = history.disliked_items()
    seen = set() if exclude_seen is False else history.taken_items()
    fresh: list[ScoredItem] = []
    spare: list[ScoredItem] = []
    for item_id, share in trending:
        if item_id in unavailable or item_id in disliked:
            continue
        if item_id not in seen:
            fresh.append(ScoredItem(item_id, share))
            if len(fresh) == k:
                break
        elif exclude_seen is None:
            spare.append(ScoredItem(item_id, 0.0))
    return (fresh + spare)[:k]


def _rounded(values: Floats) -> list[list[float]]:
    rounded: list[list[float]] = values.astype(np.float64).round(_DECIMALS).tolist()
    return rounded
