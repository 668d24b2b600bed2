"""Judges each published list by what its user does next."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from engine.history.history import History
from engine.serving.recommender import Recommender
from schemas.event import Event
from schemas.event_types import POSITIVE_TYPES
from schemas.recommendation import TRENDING, Recommendation, origin_of
from stream_app.live import metrics
from stream_app.store.plan import Plan
from stream_app.store.quality import USER_GROUPS, Tally
from stream_app.store.surface_quality import SurfaceEvents

TOP = 10
_LISTS, _FALLBACKS, _JUDGED, _HITS = range(4)


class _Published(NamedTuple):
    arm: tuple[int, str]  # with its plan
    group: int
    items: list[str]
    current_item: str | None
    timestamp: int


class LiveQuality:
    """A list is remembered with its user's history, so one that leaves memory is never judged."""

    def __init__(self) -> None:
        self.plan = Plan()
        self._tallies: dict[tuple[int, str], Tally] = defaultdict(Tally)

    def note(self, histories: Sequence[History], lists: Sequence[Recommendation]) -> None:
        for history, published in zip(histories, lists, strict=True):
            arm = (self.plan.number, published.model_version or TRENDING)
            group = zlib.crc32(history.user_id.encode()) % USER_GROUPS
            items = [item.item_id for item in published.items[:TOP]]
            tally = self._tallies[arm]
            tally.counts[group][_LISTS] += 1
            tally.counts[group][_FALLBACKS] += arm[1] != TRENDING and published.strategy != "model"
            tally.listed.update(items)
            history.published = _Published(
                arm, group, items, history.current_item, history.newest_timestamp or 0
            )

    def judge(self, stored: Iterable[Event], history_of: Callable[[str], History | None]) -> None:
        """By the user's first positive event on another item."""
        for event in stored:
            history = history_of(event.user_id)
            if history is None or (last := history.published) is None:
                continue
            moves_on = event.type in POSITIVE_TYPES and event.item_id != last.current_item
            if moves_on and event.timestamp >= last.timestamp:
                counts = self._tallies[last.arm].counts[last.group]
                counts[_JUDGED] += 1
                counts[_HITS] += event.item_id in last.items
                history.published = None

    def take(self) -> dict[tuple[int, str], Tally]:
        """What was counted since the last time."""
        tallies, self._tallies = self._tallies, defaultdict(Tally)
        for (_, arm), tally in tallies.items():
            role = "canary" if arm == str(self.plan.canary) else "active"
            metrics.JUDGED.labels(role).inc(sum(group[_JUDGED] for group in tally.counts))
            metrics.HITS.labels(role).inc(sum(group[_HITS] for group in tally.counts))
        return tallies


def events_by_surface(stored: Iterable[Event], recommender: Recommender) -> SurfaceEvents:
    """Without a list's id, an event counts for the model that serves its user now."""
    counts: SurfaceEvents = Counter()
    for event in stored:
        if event.list_id and (origin := origin_of(event.list_id)):
            counts[*origin, event.label] += 1
        elif event.surface:
            model = recommender.model_of(event.user_id)
            counts[event.surface, model.version if model else TRENDING, event.label] += 1
    return counts
