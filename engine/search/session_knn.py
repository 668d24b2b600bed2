"""Session kNN, a baseline of `evaluate`: the items of past sessions that are like the user's."""

from typing import NamedTuple

import numpy as np

from engine.arrays import Ints, IntVector, LongVector
from engine.history.states import States, Tokens, item_of, previous_move, state_of
from engine.loops import compiled, loop
from engine.rules.permits import Permits
from engine.search.tally import PLACES, Tally, choose_strongest, clear, place_for

_PAUSE_MS = 30 * 60_000
_LONGEST_SESSION = 20  # items; a longer one is cut into several
_RECENT_ITEMS, _DECAY = 8, 0.6
_SESSIONS_PER_ITEM = 120  # the latest
_NEIGHBOURS = 48
assert max(_RECENT_ITEMS * _SESSIONS_PER_ITEM, _NEIGHBOURS * _LONGEST_SESSION) < PLACES


class _Sessions(NamedTuple):
    items: IntVector
    starts: LongVector  # of each session's items
    sessions: IntVector  # that have each item, the latest last
    item_starts: LongVector


class SessionKnn:
    def __init__(self, users: Ints, items: Ints, times: Ints, catalogue_size: int) -> None:
        """Takes each user's interactions in order."""
        places = np.arange(len(users))
        opens = (np.diff(users, prepend=-1) != 0) | (np.diff(times, prepend=0) > _PAUSE_MS)
        opens = (places - np.maximum.accumulate(np.where(opens, places, 0))) % _LONGEST_SESSION == 0
        by_item = np.lexsort((times, items))
        self._sessions = _Sessions(
            items,
            np.append(np.flatnonzero(opens), len(items)),
            (np.cumsum(opens) - 1).astype(np.int32)[by_item],
            np.searchsorted(items[by_item], np.arange(catalogue_size + 1)),
        )
        self._tallies = Tally.empty(int(opens.sum()) + 1), Tally.empty(catalogue_size)

    def best(self, states: States, permits: Permits, count: int) -> Ints:
        chosen = np.zeros((states.users, count), np.int32)
        for user in range(states.users):
            sessions, votes = self._tallies
            _find_sessions(states, user, self._sessions, sessions)
            likeness = sessions.strengths[: sessions.items[0] + 1]
            nearest = np.argsort(-likeness, kind="stable")[: min(_NEIGHBOURS, len(likeness) - 1)]
            _vote(states, permits, user, self._sessions, nearest, sessions, votes, chosen[user])
        return chosen


@loop
def _find_sessions(states: States, user: int, index: _Sessions, sessions: Tally) -> None:
    tokens = state_of(states, user).tokens
    token, weight = len(tokens) - 1, 1.0
    for _ in range(_RECENT_ITEMS):
        if token < 0:
            break
        _add_sessions(tokens, token, weight, index, sessions)
        token, weight = previous_move(tokens, token), weight * _DECAY


@compiled
def _add_sessions(
    tokens: Tokens, token: int, weight: float, index: _Sessions, sessions: Tally
) -> None:
    item = item_of(tokens, token)
    end = index.item_starts[item + 1]
    for place in range(max(index.item_starts[item], end - _SESSIONS_PER_ITEM), end):
        session = index.sessions[place]
        length = index.starts[session + 1] - index.starts[session]
        sessions.strengths[place_for(sessions, session)] += weight / np.sqrt(length)


@loop
def _vote(
    states: States,
    permits: Permits,
    user: int,
    index: _Sessions,
    nearest: LongVector,
    sessions: Tally,
    votes: Tally,
    chosen: IntVector,
) -> None:
    for neighbour in range(len(nearest)):
        session, likeness = (
            sessions.items[nearest[neighbour]],
            sessions.strengths[nearest[neighbour]],
        )
        for place in range(index.starts[session], index.starts[session + 1]):
            votes.strengths[place_for(votes, index.items[place])] += likeness
    choose_strongest(votes, permits, user, state_of(states, user), chosen)
    clear(sessions)
