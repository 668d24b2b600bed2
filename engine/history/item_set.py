"""The items that a user has taken: an open-addressed table behind a bit filter.

Nearly every lookup is a miss, which the filter answers from a few cache lines.
"""

from engine.arrays import Ints, power_of_two
from engine.features import UNKNOWN
from engine.loops import compiled

ITEM, LATEST_TOKEN, TIMES, BARRED = range(4)
ABSENT = -1
_FILTER_BITS_PER_ENTRY = 32


def sizes(items: int, catalogue_size: int) -> tuple[int, int]:
    """The table's entries and the filter's bytes, for up to so many distinct items."""
    entries = power_of_two(items * 4 // 3 + 2)
    return entries, max(
        32, min(power_of_two(catalogue_size), _FILTER_BITS_PER_ENTRY * entries)
    ) // 8


@compiled
def _place(table: Ints, item: int) -> int:
    mask = len(table) - 1
    place = (item * 0x9E3779B1 >> 12) & mask
    while table[place, ITEM] != item and table[place, ITEM] != UNKNOWN:
        place = (place + 1) & mask
    return place


@compiled
def may_hold(bits: Ints, item: int) -> int:
    return int(bits[(item >> 3) & (len(bits) - 1)]) >> (item & 7) & 1


@compiled
def find(table: Ints, item: int) -> int:
    place = _place(table, item)
    return ABSENT if table[place, ITEM] == UNKNOWN else place


@compiled
def note(table: Ints, bits: Ints, item: int, token: int, take_up: bool, barred: bool) -> bool:
    """Returns whether the item is new to the set."""
    bits[(item >> 3) & (len(bits) - 1)] |= 1 << (item & 7)
    place = _place(table, item)
    added = table[place, ITEM] == UNKNOWN
    table[place, ITEM] = item
    table[place, LATEST_TOKEN] = token
    table[place, TIMES] += take_up
    table[place, BARRED] |= barred
    return bool(added)
