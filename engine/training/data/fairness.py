"""Keeps any one user from weighing much in training or in a measurement."""

from typing import NamedTuple

import numpy as np

from engine.arrays import Ints

_SHARE = 0.02  # the most that one user weighs, among enough users


class Allowance(NamedTuple):
    """What a user may have in any case, which matters in a small log."""

    times_the_mean: float
    rows: int


OF_EVENTS, OF_EXAMPLES = Allowance(8, 300), Allowance(4, 10)


def fair_count(counts: Ints, allowance: Allowance) -> int:
    """Returns how many of a user's rows may count, given how many each user has."""
    times_the_mean, at_least = allowance
    share, most = max(_SHARE, times_the_mean / max(1, len(counts))), int(counts.max(initial=0))
    while most > (fair := max(at_least, int(share * np.minimum(counts, most).sum()))):
        most = fair
    return most


def fair_rows(users: Ints, allowance: Allowance = OF_EXAMPLES) -> Ints:
    """Returns ascending rows, with those of a user who has too many thinned evenly.

    `users` must be sorted.
    """
    _, user_of, counts = np.unique(users, return_inverse=True, return_counts=True)
    most = fair_count(counts, allowance)
    rank, own = np.arange(len(users)) - np.searchsorted(users, users), counts[user_of]
    return np.flatnonzero((rank + 1) * most // own > rank * most // own)
