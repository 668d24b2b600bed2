"""Splits a log into a past to train on and a future to stream."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

from engine.simulator import Population, simulate
from schemas.catalogue import Item, User
from schemas.errors import StreamrecError
from schemas.event import Event
from schemas.event_types import EventType

Move = list[Event]
"""A user's step to another item, with the impressions before it and what they then did with it."""

_MAX_EVENTS = 250_000  # the newest are kept, so that the demo stays short
_STREAMED_SHARE = 0.15
_USERS_PER_WAVE = 200


@dataclass(frozen=True)
class Script:
    past: list[Event]
    future: list[Event]
    items: list[Item]
    users: list[User]

    @classmethod
    def simulated(cls) -> Script:
        log = simulate(Population(users=600, items=600, steps=30, routines=0.3, launches=0.1))
        return cls.of(log.iter_events(), log.items, log.users)

    @classmethod
    def of(cls, events: Iterable[Event], items: list[Item], users: list[User]) -> Script:
        newest = heapq.nlargest(
            _MAX_EVENTS, ((e.timestamp, row, e) for row, e in enumerate(events))
        )
        ordered = [event for _, _, event in reversed(newest)]
        cut = round(len(ordered) * (1 - _STREAMED_SHARE))
        if all(event.type is EventType.IMPRESSION for event in ordered[cut:]):
            raise StreamrecError("the log's newest part has no click, play or favourite to stream")
        return cls(ordered[:cut], ordered[cut:], items, users)

    def waves(self) -> Iterator[list[Move]]:
        """Each has at most one move of a user, who sees a list before the next, as people do."""
        by_user: dict[str, list[Event]] = defaultdict(list)
        for event in self.future:
            by_user[event.user_id].append(event)
        for moves in zip_longest(*map(_moves, by_user.values())):
            made = [move for move in moves if move]
            for start in range(0, len(made), _USERS_PER_WAVE):
                yield made[start : start + _USERS_PER_WAVE]


def _moves(events: list[Event]) -> list[Move]:
    moves: list[Move] = []
    shown: list[Event] = []
    for event in events:
        shown.append(event)
        if event.type is not EventType.IMPRESSION:
            if not moves or moves[-1][-1].item_id != event.item_id:
                moves.append([])
            moves[-1] += shown
            shown = []
    return moves
