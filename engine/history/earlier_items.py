"""Finds the logits that training leaves out, since serving would never list their items."""

import numpy as np

from engine.arrays import IntMatrix, Ints, LongVector
from engine.features import TOKEN_ITEM, UNKNOWN
from engine.loops import loop

NO_COLUMN = -1


def excluded_logits(tokens: Ints, firsts: Ints, lasts: Ints, column_of: Ints, width: int) -> Ints:
    """Returns flat indices for the unknown item, and for those in each row's range of tokens."""
    excluded = np.empty((lasts - firsts + 2).sum(), np.int64)
    return excluded[: _find(tokens, firsts, lasts, column_of, width, excluded)]


@loop
def _find(
    tokens: IntMatrix,
    firsts: LongVector,
    lasts: LongVector,
    column_of: LongVector,
    width: int,
    excluded: LongVector,
) -> int:
    count = 0
    for row in range(len(lasts)):
        excluded[count] = row * width + column_of[UNKNOWN]
        count += 1
        for token in range(firsts[row], lasts[row] + 1):
            column = column_of[tokens[token, TOKEN_ITEM]]
            if column != NO_COLUMN:
                excluded[count] = row * width + column
                count += 1
    return count
