"""An item that a user keeps ignoring rests: it stays out of their lists for a day."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from engine.history.history import History
from schemas.recommendation import ScoredItem

REST_MS = 86_400_000

Resting = Mapping[str, Sequence[str]]
"""The resting items of each user who has any."""


def resting_items(
    histories: Iterable[History], max_ignored: int, clock: Callable[[], int]
) -> Resting:
    """`clock` gives the time of anyone's newest event, and is only called when that matters."""
    resting: dict[str, list[str]] = {}
    now_ms: int | None = None
    for history in histories:
        if not 0 < max_ignored <= history.impressions:
            continue
        ignored, own_ms = history.ignored_items(max_ignored), history.newest_timestamp or 0
        if item_ids := ignored.shown_after(own_ms - REST_MS):
            now_ms = clock() if now_ms is None else now_ms
            if now_ms > own_ms:
                item_ids = ignored.shown_after(now_ms - REST_MS)
        if item_ids:
            resting[history.user_id] = item_ids
    return resting


def filled_up(items: list[ScoredItem], spares: list[ScoredItem], length: int) -> list[ScoredItem]:
    """Adds the spares that a short list lacks to its end, with a score of 0."""
    listed = {each.item_id for each in items}
    others = [replace(each, score=0.0) for each in spares if each.item_id not in listed]
    return (items + others)[:length]
