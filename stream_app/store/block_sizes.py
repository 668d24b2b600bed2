"""Chooses the sizes of a user's blocks, which grow with their age.

So a reader of the newest events unpacks few others, a whole history is a few blocks, and an event
is packed again only a few times in its life.
"""

from collections.abc import Sequence

SMALLEST, LARGEST = 32, 4096
_GROWTH = 2
_MERGED_AT_LEAST = 4


def _room(newer: int) -> int:
    """Returns how many events a block may hold, if so many are newer."""
    return min(LARGEST, max(SMALLEST, _GROWTH * newer))


def cuts(count: int, newer: int) -> list[slice]:
    """Divides so many events, which are in the order of time, into blocks."""
    spans, end = [], count
    while end:
        start = end - _room(newer + count - end)
        if start < SMALLEST:
            start = 0
        spans.append(slice(start, end))
        end = start
    return spans


def merges(sizes: Sequence[int], newer: int) -> list[slice]:
    """Takes blocks' sizes, the newest first, and returns the runs that should become one block."""
    runs, start = [], 0
    while start < len(sizes):
        end, total = start + 1, sizes[start]
        while end < len(sizes) and total + sizes[end] <= _room(newer):
            total += sizes[end]
            end += 1
        if end - start >= _MERGED_AT_LEAST:
            runs.append(slice(start, end))
        else:
            end, total = start + 1, sizes[start]
        start, newer = end, newer + total
    return runs
