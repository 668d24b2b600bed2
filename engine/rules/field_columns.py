"""Items' fields as arrays, on which a filter costs milliseconds for a million items."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.arrays import Array, Flags, Floats, Ints
from engine.rules.entry import Entry
from engine.rules.filters import Comparison, Filter

_ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NO_VALUE = 0


def grown(array: Array, length: int, filler: object) -> Array:
    """Returns an array of at least this length. It doubles, so that growing costs little."""
    if length <= len(array):
        return array
    return np.concatenate(
        [array, np.full(max(length, 2 * len(array)) - len(array), filler, array.dtype)]
    )


class FieldColumn:
    """A number is kept as it is. Anything else is the code of a set of texts, or of a boolean."""

    def __init__(self, field: str) -> None:
        self._field = field
        self._numbers: Floats = np.empty(0)
        self._codes: Ints = np.empty(0, np.int32)
        self._sets: dict[tuple[str, ...] | bool | None, int] = {None: _NO_VALUE}

    def write(self, rows: Sequence[int], items: Sequence[tuple[str, Entry]]) -> None:
        length = max(rows, default=0) + 1
        self._numbers = grown(self._numbers, length, np.nan)
        self._codes = grown(self._codes, length, _NO_VALUE)
        field = self._field
        values = [item_id if field == "item_id" else entry.field(field) for item_id, entry in items]
        self._numbers[rows] = [each if type(each) in (int, float) else np.nan for each in values]
        self._codes[rows] = list(map(self._code, values))

    def passes(self, comparison: Comparison, length: int) -> Flags:
        """Takes the number of rows that were written."""
        if comparison.kind == "number":
            numbers, values = self._numbers[:length], comparison.values
            if comparison.operator == "=":
                matches = np.isin(numbers, np.array(values))
            else:
                matches = _ORDERS[comparison.operator](numbers, values[0])
            return ~(matches | np.isnan(numbers)) if comparison.is_negated else matches
        by_code = np.fromiter(map(self._test(comparison), self._sets), np.bool_, len(self._sets))
        return by_code[self._codes[:length]]

    def _code(self, value: object) -> int:
        key: tuple[str, ...] | bool | None = None
        if isinstance(value, str):
            key = (self._plain(value),)
        elif isinstance(value, list | tuple):
            key = tuple(map(self._plain, value))
        elif isinstance(value, bool):
            key = value
        return self._sets.setdefault(key, len(self._sets))

    def _plain(self, text: str) -> str:
        return text if self._field == "item_id" else text.casefold()

    def _test(self, comparison: Comparison) -> Callable[[Any], bool]:
        """A list of texts matches if any of them does."""
        is_wanted = not comparison.is_negated
        if comparison.kind == "boolean":
            return lambda own: type(own) is bool and (own in comparison.values) == is_wanted
        wanted = {self._plain(str(value)) for value in comparison.values}
        if comparison.operator == "=":
            return lambda own: type(own) is tuple and wanted.isdisjoint(own) != is_wanted
        order, (bound,) = _ORDERS[comparison.operator], wanted
        return lambda own: type(own) is tuple and any(order(e, bound) for e in own) == is_wanted


def passing(condition: Filter, column_of: Callable[[str], FieldColumn], length: int) -> Flags:
    if isinstance(condition, Comparison):
        return column_of(condition.field).passes(condition, length)
    join = np.logical_and if condition.needs_all else np.logical_or
    flags = np.full(length, condition.needs_all)
    for part in condition.parts:
        join(flags, passing(part, column_of, length), out=flags)
    return flags
