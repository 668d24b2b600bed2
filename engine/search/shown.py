"""How often, and how lately, this user was shown a candidate before their last token.

In training, later impressions are of the list that is judged, and would give away the choice.
"""

import math

import numpy as np

from engine.arrays import FloatCube, IntMatrix
from engine.features import LAYOUT, UNKNOWN
from engine.history.states import States, item_of, state_of
from engine.loops import loop
from engine.search.tally import NO_PLACE, Tally, clear, place_for

_SCANNED = 512  # of the latest impressions
_TIMES, _LATELY = LAYOUT.signal_columns("shown", "times", "lately")
_COUNT, _MINUTES_AGO = range(2)  # columns of the tally


@loop
def describe(states: States, tally: Tally, candidates: IntMatrix, signals: FloatCube) -> None:
    for user in range(len(candidates)):
        header = states.headers[states.slots[user]]
        end = header["start"] + header["capacity"]
        impressions = states.tokens[end - header["impressions_before"] : end][:_SCANNED]
        if not len(impressions):
            continue
        tokens = state_of(states, user).tokens
        now = tokens[len(tokens) - 1]["minute"]
        for ago in range(len(impressions) - 1, -1, -1):
            place = place_for(tally, item_of(impressions, ago))
            tally.sums[place, _COUNT] += 1
            tally.sums[place, _MINUTES_AGO] = max(0, now - impressions[ago]["minute"])
        for column in range(candidates.shape[1]):
            item, signal = candidates[user, column], signals[user, column]
            place = tally.place_of[np.uint32(item)]
            if item != UNKNOWN and place != NO_PLACE:
                signal[_TIMES] = math.log1p(tally.sums[place, _COUNT])
                signal[_LATELY] = 1 / (1 + math.log1p(tally.sums[place, _MINUTES_AGO]) / 4)
        clear(tally)
