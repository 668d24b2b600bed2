"""What the operator has decided about every list, and what a caller asks of one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from engine.arrays import Floats
from engine.rules.filters import Filter, parse_filter
from schemas.recommendation import DEFAULT_SURFACE, TASKS


@dataclass(frozen=True)
class Blend:
    """`score` is the product of the scores, each raised to its weight. Watch time is in minutes."""

    next: float = 1.0
    click: float = 0.0
    play: float = 0.2
    favourite: float = 0.05
    watch_ms: float = 0.0
    cart: float = 0.05
    purchase: float = 0.05
    declared: Mapping[str, float] = field(default_factory=dict)

    def weight(self, task: str) -> float:
        return float(getattr(self, task) if task in TASKS else self.declared.get(task, 0))

    def logs(self, scores: Floats, heads: Sequence[str | None]) -> Floats:
        """`heads` names each column after the first, or has None for one that learned nothing."""
        weights = [self.next, *(self.weight(task) if task else 0 for task in heads)]
        logs: Floats = np.log(np.maximum(scores, 1e-30)) @ np.array(weights, np.float32)
        return logs - np.float32(weights[-1] * np.log(60))


@dataclass(frozen=True)
class Boost:
    """Favours the items that pass a filter, by a factor on their score or by a share of a list."""

    filter: Filter
    factor: float = 1.0
    share: float = 0.0
    from_ms: float = -math.inf
    until_ms: float = math.inf


@dataclass(frozen=True, eq=False)
class Policy:
    """The rules of one surface."""

    blend: Blend = field(default_factory=Blend)
    exclude_seen: bool | None = None  # None leaves it to what training measured
    exclude_current: bool = True
    diversity: float = 0.0
    exploration: float = 0.0  # the share of the places that go to new items
    max_per_creator: int | None = None
    max_per_category: int | None = None
    max_ignored: int = 5  # impressions without a response, before an item rests; 0 for never
    surface: str = DEFAULT_SURFACE
    filter: Filter | None = None
    # Event types, each with the milliseconds for which such an event keeps its item out.
    exclude: tuple[tuple[str, float], ...] = ()
    boosts: tuple[Boost, ...] = ()

    @property
    def has_caps(self) -> bool:
        return bool(self.max_per_creator or self.max_per_category)

    @property
    def decides_purchases(self) -> bool:
        """Whether it says when a bought item returns, which training otherwise does."""
        return any(label == "purchase" for label, _ in self.exclude)

    def active_boosts(self, now_ms: int) -> tuple[Boost, ...]:
        return tuple(each for each in self.boosts if each.from_ms <= now_ms < each.until_ms)


@dataclass(frozen=True)
class Ask:
    k: int
    categories: frozenset[str] = frozenset()  # an item needs one of them
    excluded: frozenset[str] = frozenset()
    reasons: bool = False
    queue: int = 0
    policy: Policy | None = None  # without it, the default surface's
    filter: Filter | None = None  # beside the policy's
    context: tuple[tuple[str, str], ...] = ()  # replaces fields of the user's latest one
    related_to: str | None = None

    def refined(
        self,
        k: int | None,
        categories: Iterable[str],
        excluded: Iterable[str],
        reasons: bool | None,
        queue: int | None,
        condition: str | None = None,
    ) -> Ask:
        """Returns a copy with what a caller gave."""
        return replace(
            self,
            k=k or self.k,
            categories=frozenset(categories),
            excluded=frozenset(excluded),
            reasons=self.reasons if reasons is None else reasons,
            queue=self.queue if queue is None else queue,
            filter=parse_filter(condition) if condition and condition.strip() else None,
        )
