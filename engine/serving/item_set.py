"""The items that a user has taken: an open-addressed table behind a bit filter.

Nearly every lookup is a miss, which the filter answers from a few cache lines.
"""

import numpy as np

from engine.arrays import Ints, compiled, power_of_two
from engine.features import UNKNOWN

ITEM, LATEST_TOKEN, TIMES, DISLIKED = range(4)
ABSENT = -1
_FILTER_BITS_PER_ENTRY = 32


def empty_item_set(capacity: int, catalogue_size: int) -> tuple[Ints, Ints]:
    """The table and its filter. Neither ever fills up within the capacity."""
    entries = power_of_two(min(capacity, catalogue_size) * 4 // 3 + 2)
    bits = max(8, min(power_of_two(catalogue_size), _FILTER_BITS_PER_ENTRY * entries))
    return np.zeros((entries, 4), np.int32), np.zeros(bits // 8, np.uint8)


@compiled
def may_hold(bits: Ints, item: int) -> bool:
    return bool(bits[(item >> 3) & (len(bits) - 1)] >> (item & 7) & 1)


@compiled
def _place(table: Ints, item: int) -> int:
    mask = len(table) - 1
    place = (item * 0x9E3779B1 >> 12) & mask
    while table[place, ITEM] != item and table[place, ITEM] != UNKNOWN:
        place = (place + 1) & mask
    return place


@compiled
def find(table: Ints, item: int) -> int:
    place = _place(table, item)
    return ABSENT if table[place, ITEM] == UNKNOWN else place


@compiled
def note(table: Ints, bits: Ints, item: int, token: int, take_up: bool, disliked: bool) -> None:
    bits[(item >> 3) & (len(bits) - 1)] |= 1 << (item & 7)
    place = _place(table, item)
    table[place, ITEM] = item
    table[place, LATEST_TOKEN] = token
    table[place, TIMES] += take_up
    table[place, DISLIKED] |= disliked
