from collections.abc import Iterable
from functools import cache
from typing import Literal, cast

import msgspec

ScoresGiven = Literal["impression", "interaction"]

TASKS = ("click", "play", "favourite", "watch_ms", "cart", "purchase")  # the built-in ones
_NOT_TASKS = frozenset({"user_id", "item_id", "score", "next", "reasons"})


class Reason(msgspec.Struct, gc=False):
    """An earlier event of the user, with its share of the ESU's attention."""

    item_id: str
    type: str
    timestamp: int
    weight: float


class ScoredItem(msgspec.Struct, omit_defaults=True, gc=False):
    """`score` orders one list. A head that had no labels to learn from is left out.

    A declared positive type has its score in a field of its own name.
    """

    item_id: str
    score: float
    next: float | None = None
    click: float | None = None
    play: float | None = None
    favourite: float | None = None
    watch_ms: int | None = None
    cart: float | None = None
    purchase: float | None = None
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
    cart: float | None = None
    purchase: float | None = None


@cache
def with_declared_scores[Message: msgspec.Struct](
    message: type[Message], names: tuple[str, ...]
) -> type[Message]:
    """Returns the message's type with one more field for each declared type."""
    if not names:
        return message
    fields = [(name, float | None, None) for name in names]
    extended = msgspec.defstruct(message.__name__, fields, bases=(message,))
    return cast(type[Message], extended)


def scored_tasks(messages: Iterable[ScoredItem | TaskScores]) -> list[str]:
    """Returns the tasks that any of the messages has a score for."""
    tasks = {
        name: None
        for message in messages
        for name in message.__struct_fields__
        if name not in _NOT_TASKS and getattr(message, name) is not None
    }
    return list(tasks)
