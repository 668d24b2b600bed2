from typing import Literal

import msgspec

ScoresGiven = Literal["impression", "interaction"]

TASKS = ("click", "play", "favourite", "watch_ms")


class Reason(msgspec.Struct, gc=False):
    """An earlier event of the user, with its share of the ESU's attention."""

    item_id: str
    type: str
    timestamp: int
    weight: float


class ScoredItem(msgspec.Struct, omit_defaults=True, gc=False):
    """`score` orders one list. A head that had no labels to learn from is left out."""

    item_id: str
    score: float
    next: float | None = None
    click: float | None = None
    play: float | None = None
    favourite: float | None = None
    watch_ms: int | None = None
    reasons: list[Reason] | None = None


class Recommendation(msgspec.Struct, omit_defaults=True, gc=False):
    """A user's list. Keep the one with the highest `sequence`, and on a tie the later one."""

    user_id: str
    sequence: int
    model_version: str | None
    strategy: Literal["model", "profile", "trending"]
    event_timestamp: int | None
    scores_given: ScoresGiven | None
    items: list[ScoredItem]
    queue: list[ScoredItem] | None = None


class TaskScores(msgspec.Struct, omit_defaults=True, gc=False):
    """The task heads' scores for one user and one given item."""

    user_id: str
    item_id: str
    click: float | None = None
    play: float | None = None
    favourite: float | None = None
    watch_ms: int | None = None
