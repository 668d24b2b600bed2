from typing import NamedTuple, Protocol

from engine.arrays import Floats, Ints
from schemas.errors import StreamrecError


class UnavailableError(StreamrecError):
    """This machine cannot run a back end. The message says what to install."""


class RankInputs(NamedTuple):
    user_vectors: Floats  # [users, width]
    counts: Floats  # [users, USER_COUNTS]
    profiles: Ints  # [users, MAX_ATTRIBUTES]
    candidates: Ints  # [users, candidates]
    match_items: Ints  # [users, candidates, events]
    match_contexts: Ints
    match_similarities: Floats
    signals: Floats  # [users, candidates, SIGNALS]


class Ranked(NamedTuple):
    scores: Floats  # [users, candidates, 5]: next, click, play, favourite and seconds watched
    attention: Floats  # [users, candidates, heads, events]: the ESU's weights


class Backend(Protocol):
    """Runs a bundle's graphs. It owns the key/value cache, in which each user has a slot.

    Tokens are [users, tokens, 3], positions [users, tokens] and slots [users], all int32.
    """

    name: str
    slots: int
    users_at_once: int  # the batch at which it is fastest
    prefill_tokens: int  # the same for a prefill, in all its users' tokens

    def prefill(self, tokens: Ints, positions: Ints, slots: Ints) -> Floats:
        """Fills the slots afresh and returns each user's vector."""

    def step(self, tokens: Ints, positions: Ints, slots: Ints) -> Floats:
        """Adds one token to each slot and returns each user's vector."""

    def rank(self, inputs: RankInputs) -> Ranked: ...

    def copy_slots(self, sources: Ints, targets: Ints) -> None: ...

    def refresh_items(self, start: int) -> None:
        """The tables that it was given have changed from this row on."""
