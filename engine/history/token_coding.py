"""Turns events into one model's tokens."""

from collections.abc import Sequence

import numpy as np

from engine.arrays import Array, Ints
from engine.features import CLICK, DISLIKE, Layout
from engine.history.states import States
from engine.history.tokens import absorb
from schemas.event_types import NEGATIVE_TYPES, EventType


def token_type_name(kind: int, name: str | None) -> str:
    """A declared type has a token for each signal, since a rating can be positive or negative."""
    label = EventType(kind).label
    return f"{label} {name}" if name else label


class TokenCoding:
    """A type that the model was not trained on is read as a click or, if negative, as a dislike."""

    def __init__(self, layout: Layout, durations_ms: Ints) -> None:
        """`durations_ms` has a row for every item that a history may hold."""
        self._durations_ms, self._rejects = durations_ms, layout.hides_rejected
        self._by_name = {name: number for number, name in enumerate(layout.token_types)}
        by_kind = [
            self._by_name.get(kind.label, DISLIKE if kind in NEGATIVE_TYPES else CLICK)
            for kind in EventType
        ]
        self._by_kind = np.array(by_kind, np.uint8)

    def token_type(self, kind: int, name: str | None) -> int:
        return self._by_name.get(token_type_name(kind, name), int(self._by_kind[kind]))

    def token_types(self, events: Array, names: Sequence[str | None] = ()) -> Ints:
        """`names` may end after the last event of a declared type."""
        types: Ints = self._by_kind[events["type"]]
        for event, name in enumerate(names):
            if name:
                types[event] = self.token_type(events["type"][event], name)
        return types

    def absorb(
        self, states: States, starts: Ints, ends: Ints, items: Ints, events: Array, types: Ints
    ) -> None:
        """Appends to each state its own range of the events, which have these token types."""
        absorb(states, starts, ends, items, events, types, self._durations_ms, self._rejects)
