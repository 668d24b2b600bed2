"""The catalogue's rules and a list's, in one model's numbering."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from engine.arrays import Flags, Ints
from engine.features import UNKNOWN
from engine.history.history import History
from engine.rules.catalogue import LiveCatalogue, offsets_of
from engine.rules.entry import Entry
from engine.rules.field_columns import grown
from engine.rules.list_rules import Barred, ListRules
from engine.rules.permits import ALL_BOUGHT_AGAIN, ROW, Permits
from engine.rules.selections import Selection
from engine.search.search import Subset
from engine.serving.model_items import ModelItems

_LARGEST_SUBSET = 20_000  # items
_SUBSET_ITEMS = 200_000  # in all that are kept
_NOTHING: Ints = np.empty(0, np.int32)


class Scope(NamedTuple):
    """Where a batch's candidates may come from."""

    permits: Permits
    among: Subset | None

    def of(self, users: Ints) -> Scope:
        return Scope(self.permits.of(users), self.among)


class ModelRules:
    def __init__(self, items: ModelItems, bought_again: Flags, repeats_are_rare: bool) -> None:
        self._items, self._numbers = items, items.numbers
        self._bought_again, self._repeats_are_rare = bought_again, repeats_are_rare
        self._catalogue = LiveCatalogue()
        self._offsets = np.zeros((items.numbers.capacity, 3), np.int32)
        self._item_of_row: Ints = np.zeros(1, np.int32)
        # Each with the rows and the revision of the new items that it was made from.
        self._subsets: OrderedDict[Selection, tuple[Ints, int, Subset]] = OrderedDict()

    def apply(self, catalogue: LiveCatalogue, items: Ints, entries: Sequence[Entry]) -> None:
        self._catalogue, offsets, has_number = catalogue, offsets_of(entries), items != UNKNOWN
        self._offsets[items[has_number]] = offsets[has_number]
        self._item_of_row = grown(self._item_of_row, len(catalogue.item_ids), UNKNOWN)
        self._item_of_row[offsets[:, ROW]] = items

    def scope(self, histories: Sequence[History], rules: ListRules, barred: Barred) -> Scope:
        ask, policy, find = rules.ask, rules.policy, self._numbers.find
        own = [barred.get(history.user_id) for history in histories] if barred else []
        permits = Permits.build(
            self._offsets,
            self._catalogue.conditions,
            [history.attributes for history in histories],
            ask.categories,
            find(list(ask.excluded)) if ask.excluded else _NOTHING,
            bool(policy.exclude_seen),
            [find(item_ids) if item_ids else _NOTHING for item_ids in own],
            ALL_BOUGHT_AGAIN if policy.decides_purchases else self._bought_again,
        )._replace(
            repeats_from_every_source=not self.keeps_seen_out(policy.exclude_seen),
            repeats_current_item=not policy.exclude_current,
        )
        return self.narrowed(permits, rules.selection) if rules.selection else Scope(permits, None)

    def narrowed(self, permits: Permits, selection: Selection) -> Scope:
        return Scope(permits._replace(selected=selection.flags), self._subset(selection))

    def keeps_seen_out(self, exclude_seen: bool | None) -> bool:
        """Takes the operator's rule, if there is one."""
        return self._repeats_are_rare if exclude_seen is None else exclude_seen

    def passes(self, items: Ints, selection: Selection) -> Flags:
        flags: Flags = selection.flags[self._offsets[items, ROW]]
        return flags

    def is_bought_again(self, item_id: str) -> bool:
        (item,) = self._numbers.find([item_id])
        return bool(self._bought_again[item if item < len(self._bought_again) else UNKNOWN])

    def _subset(self, selection: Selection) -> Subset | None:
        rows, revision, subsets = selection.rows, self._items.revision, self._subsets
        if len(rows) > _LARGEST_SUBSET:
            return None
        kept = subsets.get(selection)
        if kept is None or kept[0] is not rows or kept[1] != revision:
            items = np.sort(self._item_of_row[rows])  # the popular first, which spares checks
            vectors = self._items.tables.item_vectors[self._items.row_of[items]]
            kept = subsets[selection] = rows, revision, Subset(items, vectors)
            subsets.move_to_end(selection)
            while (
                sum(_LARGEST_SUBSET // 20 + len(each[0]) for each in subsets.values())
                > _SUBSET_ITEMS
            ):
                subsets.popitem(last=False)
        return kept[2]
