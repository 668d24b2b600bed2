from typing import NamedTuple, Protocol

from engine.arrays import Floats, Ints


class RankInputs(NamedTuple):
    user_vectors: Floats  # [users, width]
    counts: Floats  # [users, USER_COUNTS]
    profiles: Ints  # [users, MAX_ATTRIBUTES]
    candidates: Ints  # [users, candidates]
    match_items: Ints  # [users, candidates, events]
    match_contexts: Ints
    match_similarities: Floats
    signals: Floats  # [users, candidates, SIGNALS]


class Backend(Protocol):
    """Runs a bundle's graphs. It owns the key/value cache, in which each user has a slot.

    Tokens are [users, tokens, 3], positions [users, tokens] and slots [users], all int32.
    """

    slots: int

    def prefill(self, tokens: Ints, positions: Ints, slots: Ints) -> Floats:
        """Fills the slots afresh and returns each user's vector."""

    def step(self, tokens: Ints, positions: Ints, slots: Ints) -> Floats:
        """Adds one token to each slot and returns each user's vector."""

    def rank(self, inputs: RankInputs) -> Floats:
        """[users, candidates, scores]: next, click, play, favourite and seconds watched."""
