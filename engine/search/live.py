"""Candidates and signals from the live counts."""

import math

import numpy as np

from engine.arrays import FloatCube, IntMatrix, Ints
from engine.features import LAYOUT, UNKNOWN
from engine.history.states import States, Tokens, item_of, latest_accepted, previous_move, state_of
from engine.loops import compiled, loop
from engine.rules.permits import Permits
from engine.search import live_successors
from engine.search.live_counts import (
    ALL_ITEMS,
    DAY,
    HALF_LIVES_MS,
    HOUR,
    HOUR_OF_STEPS,
    MINUTES,
    MINUTES_OF_STEPS,
    LiveCounts,
)
from engine.search.live_successors import NEXT, NEXT_LATELY, NO_ROW, SECOND, SUCCESSORS, faded
from engine.search.selection import best_allowed
from engine.search.tally import NO_PLACE, Tally, choose_strongest, clear, place_for

_LEAST_SHARE, _LEAST_COUNT = -14, -4  # in base-2 logs; anything less is as good as none
_SHARES = tuple(
    LAYOUT.signal_columns(
        "live", "minutes share", "hour share", "day share", "minutes step share", "hour step share"
    )
)
_HOUR_COUNT, _STEPS_FROM_LATEST = LAYOUT.signal_columns("live", "hour count", "steps from latest")
# A tally has each of the successors' counts for the latest item, then for the one before it.
_KINDS = len(live_successors.HALF_LIVES_MS)
_FIRST_SUCCESSOR_SIGNAL = LAYOUT.signals.index("live.lately after latest")
_PRIOR_STEPS = 3


@loop
def propose_successors(
    states: States, permits: Permits, live: LiveCounts, tally: Tally, chosen: IntMatrix
) -> None:
    for user in range(len(chosen)):
        state = state_of(states, user)
        _gather(state.tokens, live, tally)
        for place in range(1, tally.items[0] + 1):
            sums = tally.sums[place]
            nearby = sums[SECOND] + sums[_KINDS + NEXT] + sums[_KINDS + SECOND]
            tally.strengths[place] = sums[NEXT_LATELY] + sums[NEXT] + nearby / 3
        choose_strongest(tally, permits, user, state, chosen[user])


def propose_popular(states: States, permits: Permits, live: LiveCounts, count: int) -> Ints:
    """Returns the items with the largest shares of the last minutes and the last hour."""
    shares = np.exp2(live.counts[live.popular] - live.counts[ALL_ITEMS])
    scores = (shares[:, MINUTES] + shares[:, MINUTES_OF_STEPS] + shares[:, HOUR_OF_STEPS]).astype(
        np.float32
    )
    order = np.argsort(-scores, kind="stable")[None]  # so that few need a check
    return best_allowed(states, permits, live.popular[order], scores[order], count)


@loop
def describe(
    states: States, live: LiveCounts, tally: Tally, candidates: IntMatrix, signals: FloatCube
) -> None:
    totals, now = live.counts[ALL_ITEMS], live.clock[0] / HALF_LIVES_MS[HOUR]
    for user in range(len(candidates)):
        steps = _gather(state_of(states, user).tokens, live, tally)
        signals[user, :, _STEPS_FROM_LATEST] = math.log1p(steps) / 3
        for column in range(candidates.shape[1]):
            item, signal = candidates[user, column], signals[user, column]
            if item == UNKNOWN or not live.counts[item, DAY]:
                continue
            for scale in range(len(HALF_LIVES_MS)):
                share = live.counts[item, scale] - totals[scale]
                signal[_SHARES[scale]] = max(0, share - _LEAST_SHARE) / 3 * (totals[scale] > 0)
            signal[_HOUR_COUNT] = max(0, live.counts[item, HOUR] - now - _LEAST_COUNT) / 4
            place = tally.place_of[item]
            if place != NO_PLACE:
                for count in range(2 * _KINDS):
                    scaled = np.float32(1) + np.float32(200) * tally.sums[place, count]
                    signal[_FIRST_SUCCESSOR_SIGNAL + count] = math.log(scaled)
        clear(tally)


@compiled
def _gather(tokens: Tokens, live: LiveCounts, tally: Tally) -> float:
    """Tallies the shares of what followed the user's latest accepted item and the one before.

    Returns the count of steps from the latest.
    """
    table, token, steps = live.successors, len(tokens) - 1, 0.0
    for ago in range(2):
        token = latest_accepted(tokens, token)
        if token < 0:
            break
        row, token = table.row_of[item_of(tokens, token)], previous_move(tokens, token)
        if row == NO_ROW:
            continue
        counts, age, first = table.counts[row], live.clock[0] - table.times[row], ago * _KINDS
        # A count that has faded weighs less against the prior.
        lately = 1 / (counts[NEXT_LATELY, SUCCESSORS] + _PRIOR_STEPS / faded(age, NEXT_LATELY))
        following = 1 / (counts[NEXT, SUCCESSORS] + _PRIOR_STEPS / faded(age, NEXT))
        second = 1 / (counts[SECOND, SUCCESSORS] + _PRIOR_STEPS / faded(age, SECOND))
        steps = steps if ago else counts[NEXT, SUCCESSORS] * faded(age, NEXT)
        for rank in range(SUCCESSORS):
            if table.items[row, rank] == UNKNOWN:
                break
            sums = tally.sums[place_for(tally, table.items[row, rank])]
            sums[first + NEXT_LATELY] = counts[NEXT_LATELY, rank] * lately
            sums[first + NEXT] = counts[NEXT, rank] * following
            sums[first + SECOND] = counts[SECOND, rank] * second
    return steps
