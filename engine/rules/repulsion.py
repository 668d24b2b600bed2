"""Lowers the scores of items that are like those which a user has rejected.

This is a rule and not left to training. Most logs have few negative events or none, and in the
others a user who dislikes one film of a kind often goes on to another, which teaches attraction.
"""

import math

import numpy as np

from engine.arrays import FloatMatrix, Floats, FloatVector, IntMatrix, Ints, IntVector
from engine.features import UNKNOWN
from engine.history.states import BARRED, States, Tokens, is_rejected, item_of, state_of
from engine.loops import compiled, loop
from engine.rules.ordering import direction_of, dot

_SCANNED = 256  # of the latest tokens
_MOST_REJECTED, _MOST_ACCEPTED = 16, 32  # visits
_SKIP_WEIGHT = 0.5  # of any negative event but a dislike, which has 1
_PRIOR = 0.3  # the likeness to accepted items that every candidate is granted
_STRENGTH = 3.0


def repulsion(
    states: States, rows: Ints, row_of: Ints, item_vectors: Floats, centre: Floats
) -> Floats:
    """Returns what to add to the log of each candidate's score: zero or less.

    It follows the share of rejected items among the user's recent ones, each weighed by its
    likeness to the candidate. So one dislike among many favourites of a kind changes little.
    """
    logs = np.zeros(rows.shape, np.float32)
    visits = _MOST_REJECTED + _MOST_ACCEPTED
    scratch = np.empty((visits + 1, len(centre)), np.float32), np.empty(visits, np.float32)
    _repel(states, rows, row_of, item_vectors, centre, *scratch, logs)
    return logs


@compiled
def _recent_visits(
    tokens: Tokens,
    row_of: IntVector,
    item_vectors: FloatMatrix,
    centre: FloatVector,
    directions: FloatMatrix,
    weights: FloatVector,
) -> int:
    """Writes each visit's direction, and its weight if it was rejected. Returns how many."""
    rejected = accepted = 0
    for token in range(len(tokens) - 1, max(-1, len(tokens) - 1 - _SCANNED), -1):
        item, visit = item_of(tokens, token), rejected + accepted
        if item == UNKNOWN or (token < len(tokens) - 1 and item == item_of(tokens, token + 1)):
            continue
        if is_rejected(tokens, token) and rejected < _MOST_REJECTED:
            weights[visit] = 1 if tokens[token]["marks"] & BARRED else _SKIP_WEIGHT
            rejected += 1
        elif not is_rejected(tokens, token) and accepted < _MOST_ACCEPTED:
            weights[visit] = 0
            accepted += 1
        else:
            continue
        direction_of(item_vectors[row_of[item]], centre, directions[visit])
    return rejected + accepted


@loop
def _repel(
    states: States,
    rows: IntMatrix,
    row_of: IntVector,
    item_vectors: FloatMatrix,
    centre: FloatVector,
    directions: FloatMatrix,
    weights: FloatVector,
    logs: FloatMatrix,
) -> None:
    own = directions[len(directions) - 1]
    for user in range(len(rows)):
        tokens = state_of(states, user).tokens
        after_negative = states.headers[states.slots[user]]["after_negative"]
        if not after_negative or len(tokens) - after_negative >= _SCANNED:
            continue
        visits = _recent_visits(tokens, row_of, item_vectors, centre, directions, weights)
        for column in range(rows.shape[1]):
            direction_of(item_vectors[rows[user, column]], centre, own)
            rejected, accepted = 0.0, _PRIOR
            for visit in range(visits):
                likeness = max(0.0, float(dot(own, directions[visit]))) ** 2
                rejected += weights[visit] * likeness
                accepted += (weights[visit] == 0) * likeness
            logs[user, column] = _STRENGTH * math.log(accepted / (accepted + rejected))
