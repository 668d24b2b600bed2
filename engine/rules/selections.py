"""Keeps the items that pass each recent filter, and follows the catalogue's changes."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import cache

import numpy as np

from engine.arrays import Flags, Ints
from engine.rules.catalogue import LiveCatalogue
from engine.rules.entry import NO_ROW, Entry
from engine.rules.field_columns import FieldColumn, grown, passing
from engine.rules.filters import Filter, FilterError, comparisons
from schemas.fields import quoted

_MOST_SELECTIONS = 128  # at a byte an item each
_FEW_CHANGES = 1000  # which the scoring thread may follow by itself
_NAMED_FIELDS = 30  # in a message


class Selection:
    """A flag for each of the catalogue's rows."""

    def __init__(self, flags: Flags, changes: int) -> None:
        self.flags, self.changes = flags, changes
        self.rows: Ints = np.flatnonzero(flags)  # replaced, never changed
        self.updating = threading.Lock()

    def update(self, rows: Sequence[int], passed: Flags, changes: int) -> None:
        self.flags = grown(self.flags, max(rows, default=0) + 1, False)
        if (self.flags[rows] != passed).any():
            self.flags[rows] = passed
            self.rows = np.flatnonzero(self.flags)
        self.changes = changes


class Selections:
    """Any thread may ask for a selection, so that the scoring one finds it ready."""

    def __init__(self, catalogue: LiveCatalogue) -> None:
        self._catalogue = catalogue
        self._selections: OrderedDict[Filter, Selection] = OrderedDict()
        self._columns: dict[str, tuple[FieldColumn, int]] = {}  # each with the changes it has
        self._keeping, self._building = threading.Lock(), threading.Lock()

    def is_ready(self, condition: Filter) -> bool:
        """Returns whether `of` would take next to no time."""
        kept = self._selections.get(condition)
        return kept is not None and self._catalogue.changes - kept.changes <= _FEW_CHANGES

    def of(self, condition: Filter) -> Selection:
        kept = self._selections.get(condition)
        if kept is None or self._catalogue.changes - kept.changes > 10 * _FEW_CHANGES:
            kept = self._built(condition)
        if kept.changes != self._catalogue.changes:
            self._catch_up(condition, kept)
        with self._keeping:
            self._selections[condition] = kept
            self._selections.move_to_end(condition)
            if len(self._selections) > _MOST_SELECTIONS:
                self._selections.popitem(last=False)
        return kept

    def check(self, condition: Filter) -> None:
        """Raises if no item has one of the fields, or has it as another kind of value."""
        known = self._catalogue.field_kinds
        for each in comparisons(condition):
            if not (kinds := known.get(each.field)):
                names = ", ".join(sorted(known.copy())[:_NAMED_FIELDS])
                raise FilterError(
                    f"no filter can read {quoted(each.field)}; the fields are {names}"
                )
            if each.kind not in kinds:
                raise FilterError(
                    f"{quoted(each.field)} holds a {' or a '.join(sorted(kinds))}, "
                    f"but the filter compares it with a {each.kind}"
                )

    def _built(self, condition: Filter) -> Selection:
        with self._building:
            changes, length = self._catalogue.snapshot()
            flags = passing(condition, self._current_column, length)
        flags[NO_ROW] = False
        return Selection(flags, changes)

    def _current_column(self, field: str) -> FieldColumn:
        column, applied = self._columns.get(field) or (FieldColumn(field), 0)
        changes, _ = self._catalogue.snapshot()
        items = self._catalogue.changed_since(applied)
        column.write([entry.row for _, entry in items], items)
        self._columns[field] = column, changes
        return column

    def _catch_up(self, condition: Filter, selection: Selection) -> None:
        with selection.updating:
            changes, _ = self._catalogue.snapshot()
            items = self._catalogue.changed_since(selection.changes)
            selection.update([entry.row for _, entry in items], _passed(condition, items), changes)


def _passed(condition: Filter, items: Sequence[tuple[str, Entry]]) -> Flags:
    @cache
    def column_of(field: str) -> FieldColumn:
        column = FieldColumn(field)
        column.write(list(range(len(items))), items)
        return column

    return passing(condition, column_of, len(items))
