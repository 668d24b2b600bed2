import re
import zlib
from collections.abc import Iterable
from functools import cache
from typing import Literal, cast

import msgspec

Strategy = Literal["model", "profile", "trending"]
ScoresGiven = Literal["impression", "interaction"]

TASKS = ("click", "play", "favourite", "watch_ms", "cart", "purchase")  # the built-in ones
_NOT_TASKS = frozenset({"user_id", "item_id", "score", "next", "reasons", "unknown"})
DEFAULT_SURFACE = "default"
TRENDING = "trending"  # in place of a model's version
SURFACE_NAME = r"[a-z0-9][a-z0-9_-]{0,63}"
_LIST_ID = re.compile(rf"({SURFACE_NAME}):(\d{{1,9}}|{TRENDING}):[0-9a-f]{{8}}")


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
    unknown: bool | None = None  # of a given id that nothing is known of


class Recommendation(msgspec.Struct, omit_defaults=True, gc=False):
    """A user's list. Keep the one with the highest `sequence`, and on a tie the later one."""

    user_id: str
    sequence: int
    model_version: str | None
    strategy: Strategy
    event_timestamp: int | None
    scores_given: ScoresGiven | None
    items: list[ScoredItem]
    queue: list[ScoredItem] | None = None
    list_id: str | None = None
    surface: str | None = None  # absent for the default one

    def name(self, surface: str) -> None:
        """Gives the list an id that says where it is shown and which model made it."""
        serial = zlib.crc32(f"{self.sequence}:{self.user_id}".encode())
        self.list_id = f"{surface}:{self.model_version or TRENDING}:{serial:08x}"
        self.surface = None if surface == DEFAULT_SURFACE else surface


def origin_of(list_id: str) -> tuple[str, str] | None:
    """Returns the surface and the model's version, or None if the id is not one of ours."""
    parts = _LIST_ID.fullmatch(list_id)
    return (parts[1], parts[2]) if parts else None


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
    unknown: bool | None = None  # the scores are then those of an average item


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
