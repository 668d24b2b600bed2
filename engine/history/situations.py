"""A user's situation: the context of their latest event, and its time of day and week."""

from collections.abc import Mapping, Sequence

import numpy as np

from engine.arrays import Ints
from engine.features import UNKNOWN

CONTEXT_PREFIX = "context."
HOUR_MS = 3_600_000
# Each clock's field, with the length of one step and the steps in its period. All are in UTC.
CLOCKS = {"hour": (HOUR_MS, 24), "weekday": (24 * HOUR_MS, 7)}


class Situations:
    def __init__(self, fields: Sequence[str], values: Sequence[tuple[str, str]]) -> None:
        """`values` has the pairs of a field and a value that the model knows, from index 1 on."""
        self.fields = fields
        self._indices = {pair: index for index, pair in enumerate(values, 1)}
        self._context_names = {
            column: field.removeprefix(CONTEXT_PREFIX)
            for column, field in enumerate(fields)
            if field not in CLOCKS
        }
        self._clocks = {
            column: np.array([self._index(field, str(step)) for step in range(CLOCKS[field][1])])
            for column, field in enumerate(fields)
            if field in CLOCKS
        }

    def of_contexts(self, contexts: Sequence[Mapping[str, str] | None]) -> Ints:
        """Returns [contexts, fields], with the clocks' columns still unknown."""
        rows = np.zeros((len(contexts), len(self.fields)), np.int32)
        for column, name in self._context_names.items():
            field = self.fields[column]
            rows[:, column] = [
                self._index(field, context.get(name, "")) if context else UNKNOWN
                for context in contexts
            ]
        return rows

    def with_times(self, rows: Ints, times: Ints) -> Ints:
        """Returns a copy with the clocks' columns filled in, for the events that have a time."""
        timed = rows.copy()
        for column, indices in self._clocks.items():
            step_ms, steps = CLOCKS[self.fields[column]]
            timed[:, column] = indices[times // step_ms % steps] * (times > 0)
        return timed

    def _index(self, field: str, value: str) -> int:
        return self._indices.get((field, value.casefold()), UNKNOWN)
