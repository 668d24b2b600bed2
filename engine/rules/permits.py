"""Whether a user may be shown an item."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from engine.arrays import Flags, FlagVector, IntMatrix, Ints, IntVector
from engine.features import UNKNOWN
from engine.history.item_set import ABSENT, find
from engine.history.states import BARRED, BOUGHT, State, item_of
from engine.loops import compiled, loop
from engine.rules.conditions import NO_CODE, OPEN, Conditions

RULE, CATEGORIES, ROW = range(3)
_NOTHING: Ints = np.empty(0, np.int32)
ALL_BOUGHT_AGAIN: Flags = np.ones(1, np.bool_)
_NO_FILTER: Flags = np.empty(0, np.bool_)


class Permits(NamedTuple):
    """What the catalogue and a request allow each of some users."""

    offsets: IntMatrix  # [items, 3]: each item's rule and categories in the conditions, and its row
    conditions: IntVector
    traits: IntMatrix  # [users, most traits]
    categories: IntVector  # of which an item needs one, if there are any
    excluded: IntVector
    barred: IntMatrix  # [users, most items]: each user's resting and excluded ones, padded
    exclude_seen: bool
    bought_again: FlagVector  # by item; the first also stands for any past its end
    selected: FlagVector  # by the catalogue's rows; empty if there is no filter
    # Whether sources beyond the user's own past may offer seen items, and any the current one.
    repeats_from_every_source: bool = True
    repeats_current_item: bool = True

    @classmethod
    def build(
        cls,
        offsets: Ints,
        conditions: Conditions,
        profiles: Sequence[Mapping[str, str]],
        categories: Iterable[str] = (),
        excluded: Ints = _NOTHING,
        exclude_seen: bool = False,
        barred: Sequence[Ints] = (),
        bought_again: Flags = ALL_BOUGHT_AGAIN,
        selected: Flags | None = None,
    ) -> Permits:
        own = list(map(conditions.traits, profiles)) if conditions.has_restrictions else []
        most = max(map(len, own), default=0)
        traits = np.empty((len(profiles), most), np.int32)
        if most:
            traits[:] = [codes + [NO_CODE] * (most - len(codes)) for codes in own]
        wanted = np.array(conditions.category_codes(categories), np.int32)
        padded = np.full((len(profiles), max(map(len, barred), default=0)), UNKNOWN, np.int32)
        for user, items in enumerate(barred):
            padded[user, : len(items)] = items
        return cls(
            offsets,
            conditions.array,
            traits,
            wanted,
            excluded,
            padded,
            exclude_seen,
            bought_again,
            _NO_FILTER if selected is None else selected,
        )

    @classmethod
    def without_rules(cls, items: int, exclude_seen: bool) -> Permits:
        """Returns permits for one user."""
        offsets = np.zeros((items, 3), np.int32)
        return cls.build(offsets, Conditions(), [{}], exclude_seen=exclude_seen)

    def of(self, users: Ints | slice) -> Permits:
        return self._replace(traits=self.traits[users], barred=self.barred[users])

    def allowed_items(self) -> Flags:
        """Returns whether the first user may be shown each item, whatever their history."""
        allowed = np.empty(len(self.offsets), np.bool_)
        _check_all(self, allowed)
        return allowed


@compiled
def holds(values: IntVector, value: int) -> bool:
    """Has no early exit, so that it compiles to vector instructions."""
    held = False
    for place in range(len(values)):
        held |= values[place] == value
    return held


@compiled
def _set_has_any(conditions: IntVector, offset: int, codes: IntVector) -> bool:
    members = conditions[offset + 1 : offset + 1 + conditions[offset]]
    for place in range(len(codes)):  # noqa: SIM110  numba has no `any` over a generator
        if holds(members, codes[place]):
            return True
    return False


@compiled
def is_allowed(permits: Permits, user: int, item: int) -> bool:
    if len(permits.selected):
        row = permits.offsets[item, ROW]
        if row >= len(permits.selected) or not permits.selected[row]:
            return False
    conditions, rule = permits.conditions, permits.offsets[item, RULE]
    if rule != OPEN:
        clause = rule + 1
        for _ in range(conditions[rule]):
            if not _set_has_any(conditions, clause, permits.traits[user]):
                return False
            clause += 1 + conditions[clause]
    wanted = permits.categories
    if len(wanted) and not _set_has_any(conditions, permits.offsets[item, CATEGORIES], wanted):
        return False
    if permits.barred.shape[1] and holds(permits.barred[user], item):
        return False
    return not holds(permits.excluded, item)


@compiled
def may_return(permits: Permits, item: int, marks: int) -> bool:
    """Takes the marks of the user's latest token with the item."""
    if permits.exclude_seen or marks & BARRED:
        return False
    row = item if item < len(permits.bought_again) else UNKNOWN
    return not marks & BOUGHT or bool(permits.bought_again[row])


@compiled
def may_recommend(permits: Permits, user: int, state: State, item: int) -> bool:
    """Also applies what the user's own history rules out."""
    if item == UNKNOWN or (len(state.tokens) and item == item_of(state.tokens, -1)):
        return False
    token = find(state, item)
    if token != ABSENT and not may_return(permits, item, state.tokens[token]["marks"]):
        return False
    return is_allowed(permits, user, item)


@loop
def _check_all(permits: Permits, allowed: FlagVector) -> None:
    for item in range(len(allowed)):
        allowed[item] = is_allowed(permits, 0, item)
