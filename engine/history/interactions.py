from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from engine.arrays import Ints
from schemas.event import Event
from schemas.event_types import POSITIVE_TYPES


class Interactions(NamedTuple):
    """Positive events, which live counts and trending are made of."""

    user_ids: Sequence[str]
    item_ids: Sequence[str]
    timestamps: Ints

    @classmethod
    def among(cls, events: Iterable[Event]) -> Interactions:
        own = [event for event in events if event.type in POSITIVE_TYPES]
        return cls(
            [event.user_id for event in own],
            [event.item_id for event in own],
            np.array([event.timestamp for event in own], np.int64),
        )

    @classmethod
    def joined(cls, parts: Sequence[Interactions]) -> Interactions:
        return cls(
            [user_id for part in parts for user_id in part.user_ids],
            [item_id for part in parts for item_id in part.item_ids],
            np.concatenate([part.timestamps for part in parts]),
        )
