"""What recent users attend to, overall and by their profiles."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from engine.arrays import Floats, Ints
from schemas.catalogue import User

Attribute = tuple[str, str]

_MIN_USERS = 5  # with an attribute, so that no list tells what one person did
_PRIOR = 10.0  # the attention that an item is granted before a profile's evidence counts
_FIRST_ITEMS = 64
_MOST_ATTENTION = 10.0  # of one user, in items
_WITNESSES = 3
_OLDEST = 8  # half-lives, beyond which an event fades no further


class Ranking:
    """Items with their shares of some attention, the largest first."""

    def __init__(self, item_ids: Sequence[str], attention: Floats) -> None:
        """The ids are sorted."""
        self._item_ids, self._shares = item_ids, (attention / attention.sum()).round(6)
        self._order = np.argsort(-self._shares, kind="stable")

    def __iter__(self) -> Iterator[tuple[str, float]]:
        """Converts parts that double, since most lists end within the first."""
        start, end = 0, _FIRST_ITEMS
        while len(part := self._order[start:end]):
            item_ids = map(self._item_ids.__getitem__, part.tolist())
            yield from zip(item_ids, self._shares[part].tolist(), strict=True)
            start, end = end, 2 * end

    def shares(self, item_ids: Iterable[str]) -> dict[str, float]:
        """Returns the share of each of these items that has one."""
        places = {item_id: bisect_left(self._item_ids, item_id) for item_id in item_ids}
        return {
            item_id: float(self._shares[place])
            for item_id, place in places.items()
            if place < len(self._item_ids) and self._item_ids[place] == item_id
        }


class Trending:
    """Items by their share of recent users' attention, with older events counting less.

    It keeps no user's id, and it reads nothing once it is made.
    """

    def __init__(
        self,
        user_ids: Sequence[str],
        item_ids: Sequence[str],
        timestamps: Ints,
        profiles: Callable[[list[str]], list[User]] = lambda user_ids: [],
    ) -> None:
        """Takes the latest positive events. A user counts once for an item."""
        self.events = len(item_ids)
        (user_numbers, users), (item_numbers, items) = _numbered(user_ids), _numbered(item_ids)
        ages = timestamps.max(initial=0) - timestamps
        newest_first = np.argsort(ages, kind="stable")
        pairs = (users * len(item_numbers) + items)[newest_first]
        latest = newest_first[np.unique(pairs, return_index=True)[1]]
        self._users, self._items = users[latest], items[latest]
        self._weights = _weights(self._users, ages[latest])
        self._item_ids = list(item_numbers)
        self._attention = np.bincount(self._items, self._weights).astype(float)
        self.overall = Ranking(self._item_ids, self._attention)
        self._users_with = _users_by_attribute(profiles(list(user_numbers)), user_numbers)
        self._rankings = lru_cache(256)(self._rank_for)

    def __iter__(self) -> Iterator[tuple[str, float]]:
        return iter(self.overall)

    def for_profile(self, attributes: Mapping[str, str]) -> Ranking | None:
        """None where too few recent users share any of the attributes."""
        known = sorted(pair for pair in attributes.items() if pair in self._users_with)
        return self._rankings(tuple(known)) if known else None

    def _rank_for(self, attributes: tuple[Attribute, ...]) -> Ranking:
        """Each attribute lifts an item by how far its users' attention exceeds the usual."""
        lift = np.ones(len(self._item_ids))
        for attribute in attributes:
            theirs = np.isin(self._users, self._users_with[attribute], kind="table")
            own = np.bincount(self._items[theirs], self._weights[theirs], len(lift))
            lift *= (own + _PRIOR) / (self._attention * own.sum() / self._attention.sum() + _PRIOR)
        return Ranking(self._item_ids, self._attention * lift ** (len(attributes) ** -0.5))


def _weights(users: Ints, ages: Ints) -> Floats:
    """A user with many items spreads their attention over them.

    The half-life follows the traffic: half of the attention is younger than it. The clock stands at
    the time that a few users have reached, so that one with a wrong date does not age the rest.
    """
    if not len(users):
        return np.empty(0)
    shares = np.minimum(1, _MOST_ATTENTION / np.bincount(users))[users]
    youngest = np.full(users.max() + 1, ages.max())
    np.minimum.at(youngest, users, ages)
    ages = np.maximum(0, ages - np.sort(youngest)[min(_WITNESSES, len(youngest) // 10)])
    half_life = max(1.0, np.quantile(ages, 0.5, weights=shares, method="inverted_cdf"))
    weights: Floats = shares * 0.5 ** np.minimum(ages / half_life, _OLDEST)
    return weights


def _numbered(ids: Sequence[str]) -> tuple[dict[str, int], Ints]:
    """Numbers the distinct ids in their sorted order, so that every process breaks ties alike."""
    numbers = {each: number for number, each in enumerate(sorted(set(ids)))}
    return numbers, np.fromiter(map(numbers.__getitem__, ids), np.int64, len(ids))


def _users_by_attribute(users: list[User], numbers: Mapping[str, int]) -> dict[Attribute, Ints]:
    sharing = defaultdict(list)
    for user in users:
        for pair in user.attributes.items():
            sharing[pair].append(numbers[user.user_id])
    return {pair: np.array(own) for pair, own in sharing.items() if len(own) >= _MIN_USERS}
