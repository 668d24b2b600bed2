from typing import NamedTuple, Protocol

import numpy as np

from engine.arrays import Array, Floats, Ints
from engine.search.retrieval import TopItems
from schemas.errors import StreamrecError


class UnavailableError(StreamrecError):
    """This machine cannot run a back end. The message says what to install."""


class RankInputs(NamedTuple):
    user_vectors: Floats  # [users, width]
    counts: Floats  # [users, counts]
    profiles: Ints  # [users, MAX_ATTRIBUTES + situations]
    candidates: Ints  # [users, candidates]
    match_items: Ints  # [users, candidates, events]
    match_contexts: Ints
    match_similarities: Floats
    signals: Floats  # [users, candidates, signals]


class Ranked(NamedTuple):
    scores: Floats  # [users, candidates, 1 + tasks]: next first, and seconds watched last
    attention: Floats  # [users, candidates, heads, events]: the ESU's weights


class Backend(Protocol):
    """Runs a bundle's graphs. It keeps nothing of any user."""

    name: str
    users_at_once: int  # the batch at which it is fastest

    @property
    def top_items(self) -> TopItems | None:
        """Its own search of all the trained items, if it has one."""

    def encode(self, tokens: Ints, positions: Ints) -> Floats:
        """Returns each user's vector, from [users, tokens, columns] and [users, tokens]."""

    def rank(self, inputs: RankInputs) -> Ranked: ...

    def refresh_items(self, start: int) -> None:
        """The tables that it was given have changed from this row on."""


def joined(pieces: list[list[Array]]) -> list[Array]:
    """Returns each output of a batch that was run in pieces."""
    if len(pieces) == 1:
        return pieces[0]
    return list(map(np.concatenate, zip(*pieces, strict=True)))
