"""What recent users attend to, overall and by their profiles."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np

from engine.arrays import Floats, Ints
from schemas.catalogue import User

WINDOW_EVENTS = 20_000
Ranking = Sequence[tuple[str, float]]
Attribute = tuple[str, str]

_MIN_USERS = 5  # with an attribute, so that no list tells what one person did
_PRIOR = 10.0  # the attention that an item is granted before a profile's evidence counts


class Trending:
    """Items by their share of recent users' attention, with older events counting less."""

    def __init__(
        self,
        user_ids: Sequence[str],
        item_ids: Sequence[str],
        timestamps: Ints,
        profiles: Callable[[list[str]], list[User]] = lambda user_ids: [],
    ) -> None:
        """Takes the latest clicks, plays and favourites. A user counts once for an item."""
        self.events, self._profiles = len(item_ids), profiles
        ages = timestamps.max(initial=0) - timestamps
        # The half-life follows the traffic: half the events are younger than it.
        half_life = max(1.0, float(np.median(ages))) if self.events else 1
        weights = (0.5 ** (ages / half_life)).tolist()
        oldest_first = np.argsort(timestamps, kind="stable").tolist()
        self._latest = {(user_ids[row], item_ids[row]): weights[row] for row in oldest_first}
        attention: dict[str, float] = defaultdict(float)
        for (_, item_id), weight in self._latest.items():
            attention[item_id] += weight
        self._item_ids = sorted(attention)
        self._attention = np.array([attention[item_id] for item_id in self._item_ids])
        self._overall = self._ranked(self._attention)
        self._for_attributes = lru_cache(256)(self._rank_for)

    def __iter__(self) -> Iterator[tuple[str, float]]:
        return iter(self._overall)

    def for_profile(self, attributes: Mapping[str, str]) -> Ranking | None:
        """None where too few recent users share any of the attributes."""
        known = attributes and sorted(
            pair for pair in attributes.items() if pair in self._events_of
        )
        return self._for_attributes(tuple(known)) if known else None

    def _rank_for(self, attributes: tuple[Attribute, ...]) -> Ranking:
        """Each attribute lifts an item by how far its users' attention exceeds the usual."""
        lift = np.ones(len(self._item_ids))
        for attribute in attributes:
            items, weights = zip(*self._events_of[attribute], strict=True)
            own = np.bincount(items, weights, len(lift))
            lift *= (own + _PRIOR) / (self._attention * own.sum() / self._attention.sum() + _PRIOR)
        return self._ranked(self._attention * lift ** (len(attributes) ** -0.5))

    @cached_property
    def _events_of(self) -> dict[Attribute, list[tuple[int, float]]]:
        place_of = {item_id: place for place, item_id in enumerate(self._item_ids)}
        by_user = defaultdict(list)
        for (user_id, item_id), weight in self._latest.items():
            by_user[user_id].append((place_of[item_id], weight))
        users = sorted(self._profiles(sorted(by_user)), key=lambda user: user.user_id)
        sharing = Counter(pair for user in users for pair in user.attributes.items())
        events: dict[Attribute, list[tuple[int, float]]] = defaultdict(list)
        for user in users:
            for pair in user.attributes.items():
                if sharing[pair] >= _MIN_USERS:
                    events[pair] += by_user[user.user_id]
        return dict(events)

    def _ranked(self, attention: Floats) -> Ranking:
        shares = (attention / attention.sum()).round(6)
        order = np.argsort(-shares, kind="stable")
        return list(
            zip(map(self._item_ids.__getitem__, order), shares[order].tolist(), strict=True)
        )
