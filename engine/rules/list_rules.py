"""Everything that decides what one kind of list may hold, at one moment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from engine.history.history import History
from engine.rules.filters import Filter, all_of
from engine.rules.policy import Ask, Boost, Policy
from engine.rules.selections import Selection, Selections
from schemas.fields import wall_clock_ms

Barred = Mapping[str, Sequence[str]]
"""For each user who has any, the items that their own events keep out of a list."""


class ActiveBoost(NamedTuple):
    factor: float
    share: float
    selection: Selection  # of the items that also pass the list's filter


@dataclass(frozen=True)
class ListRules:
    ask: Ask
    policy: Policy
    selection: Selection | None = None
    boosts: tuple[ActiveBoost, ...] = ()

    @classmethod
    def of(cls, ask: Ask, policy: Policy, selections: Selections) -> ListRules:
        condition = all_of(policy.filter, ask.filter)
        boosts = tuple(
            ActiveBoost(each.factor, each.share, selections.of(_within(each, condition)))
            for each in (policy.active_boosts(wall_clock_ms()) if policy.boosts else ())
        )
        return cls(ask, policy, selections.of(condition) if condition else None, boosts)

    @staticmethod
    def filters(ask: Ask, policy: Policy) -> list[Filter]:
        """Returns all that `of` may need."""
        condition = all_of(policy.filter, ask.filter)
        return [*filter(None, [condition]), *(_within(each, condition) for each in policy.boosts)]

    @property
    def allowance(self) -> object:
        """Lists with equal allowances may hold the same items, so they can share candidates."""
        ask, policy = self.ask, self.policy
        by_history = policy.exclude_seen, policy.exclude_current, policy.exclude, policy.max_ignored
        return ask.categories, ask.excluded, self.selection, by_history


def _within(boost: Boost, condition: Filter | None) -> Filter:
    return all_of(condition, boost.filter) or boost.filter


def excluded_items(
    histories: Iterable[History], policy: Policy, clock: Callable[[], int]
) -> Barred:
    """`clock` gives the time of anyone's newest event."""
    barred = {}
    for history in histories if policy.exclude else ():
        item_ids = set[str]()
        for label, duration_ms in policy.exclude:
            has_end = 0 < duration_ms < float("inf")
            now_ms = max(clock() if has_end else 0, history.newest_timestamp or 0)
            item_ids |= history.items_with(label, after_ms=now_ms - duration_ms)
        if item_ids:
            barred[history.user_id] = list(item_ids)
    return barred


def joined(first: Barred, second: Barred) -> Barred:
    if not (first and second):
        return first or second
    return {user: [*first.get(user, ()), *second.get(user, ())] for user in {*first, *second}}
