"""Counts the transitions that `engine.search.transitions` serves."""

import numpy as np

from engine.arrays import Floats, Ints
from engine.features import TOKEN_ITEM
from engine.loops import compiled
from engine.search.transitions import NEAR, NEXT
from engine.training.data.dataset import Dataset

_SUCCESSORS = 48
_REACH = 8
_BACKWARD = 0.5
_PRIOR_TAKE_UPS = 3


def count_successors(data: Dataset, take_ups: Ints) -> tuple[Ints, Floats]:
    items = data.tokens[take_ups, TOKEN_ITEM]
    by_item = np.argsort(items, kind="stable")
    starts = np.searchsorted(items[by_item], np.arange(data.item_count + 1))
    successors = np.zeros((data.item_count, _SUCCESSORS), np.int32)
    shares = np.zeros((data.item_count, _SUCCESSORS, 2), np.float32)
    _count(items, data.token_users[take_ups], by_item, starts, successors, shares)
    return successors, shares


@compiled
def _count(
    items: Ints, users: Ints, by_item: Ints, starts: Ints, successors: Ints, shares: Floats
) -> None:
    counts = np.zeros((len(successors), 2), np.float32)
    met = np.empty(len(successors), np.int32)
    for item in range(len(successors)):
        found = 0
        for place in by_item[starts[item] : starts[item + 1]]:
            for other_place in range(max(0, place - _REACH), min(len(items), place + _REACH + 1)):
                other, distance = items[other_place], other_place - place
                if other == item or users[other_place] != users[place]:
                    continue
                if not counts[other, NEAR]:
                    met[found] = other
                    found += 1
                counts[other, NEXT] += distance == 1
                counts[other, NEAR] += 1 / distance if distance > 0 else _BACKWARD / -distance
        best = met[:found][np.argsort(-counts[met[:found], NEAR], kind="mergesort")[:_SUCCESSORS]]
        successors[item, : len(best)] = best
        shares[item, : len(best)] = counts[best] / (
            starts[item + 1] - starts[item] + _PRIOR_TAKE_UPS
        )
        counts[met[:found]] = 0
