"""Chooses the order in which the sources give candidates, by what would have found the most."""

from collections.abc import Sequence

import numpy as np

from engine.arrays import Flags, Ints
from engine.features import UNKNOWN
from engine.search.mixture import Source, Turns

_TURN_SIZES = (1, 2, 4, 8)
_DOUBT = 2  # hits that another source than the encoder must have to spare, against chance
_SURPLUS = 1.25  # of candidates, for the users to whom some sources have nothing to offer


def choose_turns(
    sources: Sequence[Source], proposed: Ints, targets: Ints, first_turns: Turns = ()
) -> list[tuple[Source, int]]:
    """Always takes the turn that finds the most further targets for the places that it fills.

    `proposed` is [examples, sources, candidates].
    """
    examples, _, count = proposed.shape
    is_fresh, is_target = proposed != UNKNOWN, proposed == targets[:, None, None]
    depths, filled = [0] * len(sources), 0
    turns: list[tuple[Source, int]] = []
    given = [(sources.index(source), min(size, count // 8)) for source, size in first_turns]
    while filled < _SURPLUS * count * examples:
        best = given.pop(0) if given else _best_turn(sources, depths, is_fresh, is_target)
        if best is None:
            break
        source, size = best
        for rank in range(depths[source], depths[source] + size):
            filled += int(is_fresh[:, source, rank].sum())
            is_fresh &= proposed != proposed[:, source, rank, None, None]
        depths[source] += size
        if turns and turns[-1][0] == sources[source]:
            size += turns.pop()[1]
        turns.append((sources[source], size))
    return [(source, size) for source, size in turns if size]


def _best_turn(
    sources: Sequence[Source], depths: list[int], is_fresh: Flags, is_target: Flags
) -> tuple[int, int] | None:
    places, hits = is_fresh.sum(0), (is_fresh & is_target).sum(0)
    best, best_rate = None, 0.0
    for source, depth in enumerate(depths):
        doubt = 0 if sources[source] == "encoder" else _DOUBT
        for size in (size for size in _TURN_SIZES if depth + size <= is_fresh.shape[2]):
            turn = np.s_[source, depth : depth + size]
            rate = (hits[turn].sum() - doubt) / max(1, int(places[turn].sum()))
            if rate > best_rate:
                best, best_rate = (source, size), rate
    return best
