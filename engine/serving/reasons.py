"""For each listed item, the user's events that the ESU weighed most."""

from collections.abc import Sequence

import numpy as np

from engine.arrays import Array, Floats
from engine.features import IMPRESSION, ROW_TIME, ROW_TYPE
from engine.serving.history import History
from schemas.event import EventType
from schemas.recommendation import Reason, ScoredItem

_REASONS = 3


def add_reasons(
    items: Sequence[ScoredItem], history: History, matches: Array, attention: Floats
) -> None:
    """`matches` is [items, events] of item ids, and `attention` [items, heads, events]."""
    weights = attention.mean(1, dtype=np.float64).round(4)
    heaviest = np.argsort(-weights, axis=1, kind="stable")
    matched, weighed = (
        np.take_along_axis(each, heaviest, 1).tolist() for each in (matches, weights)
    )
    latest = _latest_events(history, {item_id for own in matched for item_id in own if item_id})
    for item, item_ids, own in zip(items, matched, weighed, strict=False):
        found = [
            (item_id, weight) for item_id, weight in zip(item_ids, own, strict=True) if item_id
        ]
        item.reasons = [Reason(each, *latest[each], weight) for each, weight in found[:_REASONS]]


def _latest_events(history: History, item_ids: set[str]) -> dict[str, tuple[str, int]]:
    """The type and time of the last event on each item, which is the one that the GSU finds."""
    latest, rows = {}, history.flat_rows
    for event in reversed(range(len(history))):
        if (item_id := history.item_ids[event]) in item_ids and rows[3 * event] != IMPRESSION:
            kind, time = rows[3 * event + ROW_TYPE], rows[3 * event + ROW_TIME]
            latest[item_id] = (EventType(kind).label, time)
            item_ids.remove(item_id)
            if not item_ids:
                break
    return latest
