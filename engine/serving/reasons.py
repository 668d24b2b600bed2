"""For each listed item, the user's events that the ESU weighed most."""

from collections.abc import Sequence

import numpy as np

from engine.arrays import Array, Floats
from engine.features import IMPRESSION
from engine.history.history import History
from schemas.event_types import EventType
from schemas.recommendation import Reason, ScoredItem

_REASONS = 3
_LABELS = [kind.label for kind in EventType]


def add_reasons(
    items: Sequence[ScoredItem], history: History, matches: Array, attention: Floats
) -> None:
    """`matches` is [items, events] of item ids, and `attention` [items, heads, events]."""
    weights = np.where(matches != "", attention.mean(1, dtype=np.float64).round(4), -1)
    heaviest = (
        np.arange(len(weights))[:, None],
        np.argsort(-weights, 1, kind="stable")[:, :_REASONS],
    )
    matched, weighed = matches[heaviest].tolist(), weights[heaviest].tolist()
    latest = _latest_events(history, set().union(*matched) - {""})
    for item, item_ids, own in zip(items, matched, weighed, strict=False):
        pairs = zip(item_ids, own, strict=True)
        item.reasons = [Reason(each, *latest[each], weight) for each, weight in pairs if each]


def _latest_events(history: History, item_ids: set[str]) -> dict[str, tuple[str, int]]:
    """The type and time of the last event on each item, which is the one that the GSU finds."""
    latest = {}
    for event in reversed(range(len(history))):
        if (item_id := history.item_ids[event]) not in item_ids:
            continue
        time, kind = history.time_and_type(event)
        if kind != IMPRESSION:
            latest[item_id] = (history.names and history.names[event]) or _LABELS[kind], time
            item_ids.remove(item_id)
            if not item_ids:
                break
    return latest
