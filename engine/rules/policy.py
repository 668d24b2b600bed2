"""What the operator has decided about every list, and what a caller asks of one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from engine.arrays import Floats
from schemas.recommendation import TASKS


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
class Policy:
    blend: Blend = field(default_factory=Blend)
    exclude_seen: bool | None = None  # None leaves it to what training measured
    exclude_current: bool = True
    diversity: float = 0.0
    exploration: float = 0.0  # the share of the places that go to new items
    max_per_creator: int | None = None
    max_per_category: int | None = None
    max_ignored: int = 5  # impressions without a response, before an item rests; 0 for never

    @property
    def has_caps(self) -> bool:
        return bool(self.max_per_creator or self.max_per_category)


@dataclass(frozen=True)
class Ask:
    k: int
    categories: frozenset[str] = frozenset()  # an item needs one of them
    excluded: frozenset[str] = frozenset()
    reasons: bool = False
    queue: int = 0

    def refined(
        self,
        k: int | None,
        categories: Iterable[str],
        excluded: Iterable[str],
        reasons: bool | None,
        queue: int | None,
    ) -> Ask:
        """With what a caller gave."""
        return Ask(
            k or self.k,
            frozenset(categories),
            frozenset(excluded),
            self.reasons if reasons is None else reasons,
            self.queue if queue is None else queue,
        )
