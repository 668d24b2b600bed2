"""Which source gives each candidate. Training chooses that from the log."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from engine.arrays import FlagVector, IntMatrix, Ints, LongVector
from engine.config import RetrievalConfig
from engine.features import UNKNOWN
from engine.loops import loop

Source = Literal[
    "encoder",
    "transitions",
    "current item",
    "own steps",
    "own recent items",
    "own frequent items",
    "own like items",
    "like items",
    "like text",
    "live steps",
    "popular now",
]
SOURCES: tuple[Source, ...] = get_args(Source)
OWN_PAST: tuple[Source, ...] = (
    "current item",
    "own steps",
    "own recent items",
    "own frequent items",
    "own like items",
)
LIVE: tuple[Source, ...] = ("live steps", "popular now")

Turns = Sequence[tuple[Source, int]]
"""In each turn a source gives its next few items. The encoder's fill up whatever room is left."""


def fixed_turns(config: RetrievalConfig) -> list[tuple[Source, int]]:
    """Returns the turns that `retrieval.counted` asks for."""
    counted = min(config.counted or 0, config.candidates // 2)
    return [("transitions", counted)] if counted else []


def depths(turns: Turns) -> Counter[Source]:
    """Returns how many items each source is asked for."""
    asked = Counter[Source]()
    for source, items in turns:
        asked[source] += items
    return asked


class Mixture:
    def __init__(self, turns: Turns, items: int) -> None:
        self.depths = depths([turn for turn in turns if turn[0] != "encoder"])
        self._is_chosen = np.zeros(items, np.bool_)  # left as it was found
        # The proposals lie side by side, the encoder's last.
        ends = np.cumsum([0, *self.depths.values()]).tolist()
        columns, following = list[int](), dict(zip([*self.depths, "encoder"], ends, strict=True))
        for source, count in turns:
            columns += range(following[source], following[source] + count)
            following[source] += count
        self._columns = np.array(columns, np.int64)
        self._first_spare = following["encoder"]

    def mix(self, proposals: Sequence[Ints], count: int) -> Ints:
        """Takes the items of each source in `depths`, then `count` of the encoder's."""
        chosen = np.zeros((len(proposals[0]), count), np.int32)
        _mix(np.hstack(proposals), self._columns, self._first_spare, self._is_chosen, chosen)
        return chosen


@loop
def _mix(
    proposals: IntMatrix,
    columns: LongVector,
    first_spare: int,
    is_chosen: FlagVector,
    chosen: IntMatrix,
) -> None:
    width = proposals.shape[1]
    for user in range(len(chosen)):
        own, found = chosen[user], 0
        for turn in range(len(columns) + max(0, width - first_spare)):
            column = columns[turn] if turn < len(columns) else first_spare + turn - len(columns)
            item = proposals[user, column] if column < width else UNKNOWN
            if item != UNKNOWN and not is_chosen[item]:
                own[found], is_chosen[item], found = item, True, found + 1
                if found == len(own):
                    break
        for place in range(found):
            is_chosen[own[place]] = False
