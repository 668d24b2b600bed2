"""Histories as one model sees them, in typed arrays. Training builds its examples on these too."""

from typing import Annotated, NamedTuple

import numpy as np

from engine import features as f
from engine.arrays import Array, ByteVector, Exactly, Floats, Ints, IntVector, LongVector
from engine.loops import compiled, loop

# A token's marks. The first three hold for its item, and pass on to that item's later tokens.
BARRED = 1  # it may never be listed again
BOUGHT = 2
IN_CART = 4
REJECTED = 8  # this token is negative, or a negative one has taken it back

TOKEN = np.dtype(
    [
        ("item", np.int32),  # as `ItemNumbers` has it
        ("minute", np.int32),
        ("repeats", np.uint16),  # how often the user has moved to the item so far
        ("earlier", np.uint16),  # how many tokens before this one had the item last, or 0
        ("marks", np.uint8),
        ("features", np.uint8, (len(f.LAYOUT.token_features),)),
    ]
)
HEADER = np.dtype(
    [
        ("ticket", np.int64),
        ("start", np.int64),  # of its tokens
        ("last_time", np.int64),  # of its last token
        # In events. Tokens fill it from the start, and impressions from the end.
        ("capacity", np.int32),
        ("length", np.int32),
        ("absorbed", np.int32),  # events, impressions included
        ("impressions_before", np.int32),  # its last token
        ("after_negative", np.int32),  # its length after its last negative token, or 0
        ("filter_bytes", np.int32),
        ("counts", np.float32, (len(f.LAYOUT.counts),)),
        ("profile", np.int32, (f.MAX_ATTRIBUTES,)),
        ("situation", np.uint16, (f.MAX_SITUATIONS,)),
    ],
    align=True,
)
Headers = Annotated[Array, Exactly(HEADER, 1)]
Tokens = Annotated[Array, Exactly(TOKEN, 1)]
Events = Annotated[Array, Exactly(f.EVENT, 1)]

# Room for tokens comes in blocks, each with its share of the set of the user's items.
BLOCK_TOKENS, _BLOCK_ENTRIES, _BLOCK_FILTER_BYTES = 8, 12, 32
BLOCK_BYTES = BLOCK_TOKENS * TOKEN.itemsize + 4 * _BLOCK_ENTRIES + _BLOCK_FILTER_BYTES
_LONGEST_RUN = 16  # tokens of one item that a search for another goes through


class States(NamedTuple):
    """Some users, and the pool of arrays that holds their states."""

    slots: LongVector  # each user's header
    headers: Headers
    tokens: Tokens
    entries: IntVector
    filters: ByteVector

    @classmethod
    def pool(cls, slots: int, blocks: int) -> States:
        """Returns arrays without users. Their pages take no memory until they are used."""
        return cls(
            np.empty(0, np.int64),
            np.zeros(slots, HEADER),
            np.zeros(blocks * BLOCK_TOKENS, TOKEN),
            np.zeros(blocks * _BLOCK_ENTRIES, np.int32),
            np.zeros(blocks * _BLOCK_FILTER_BYTES, np.uint8),
        )

    @classmethod
    def empty(cls, events: Ints, catalogue_size: int) -> States:
        """Returns a pool of its own, with a user who has room for each number of events."""
        blocks = blocks_for(events)
        states = cls.pool(len(blocks), int(blocks.sum())).at(np.arange(len(blocks)))
        place(states, np.cumsum(blocks) - blocks, blocks, catalogue_size)
        return states

    def at(self, slots: Ints) -> States:
        return States(slots, *self[1:])

    def of(self, users: Ints | slice | Array) -> States:
        return self.at(self.slots[users])

    @property
    def users(self) -> int:
        return len(self.slots)

    def column(self, name: str) -> Array:
        """Returns a field of each user's header."""
        values: Array = self.headers[name][self.slots]
        return values

    @property
    def lengths(self) -> Ints:
        return self.column("length")

    @property
    def counts(self) -> Floats:
        return self.column("counts")

    def current_items(self) -> Ints:
        """Takes users who each have a token."""
        items: Ints = self.tokens["item"][self.column("start") + self.lengths - 1]
        return items

    def tokens_of(self, user: int) -> Array:
        header = self.headers[self.slots[user]]
        return self.tokens[header["start"] :][: header["length"]]

    def impressions_of(self, user: int) -> Array:
        """Returns the latest first. Each has only its item and its minute."""
        header = self.headers[self.slots[user]]
        end = header["start"] + header["capacity"]
        return self.tokens[end - (header["absorbed"] - header["length"]) : end]


def blocks_for(tokens: Ints) -> Ints:
    blocks: Ints = np.asarray(tokens, np.int64) // BLOCK_TOKENS + 1
    return blocks


class State(NamedTuple):
    """One user's part of each array, for compiled code."""

    tokens: Tokens
    entries: IntVector
    filter: ByteVector


@compiled
def state_of(states: States, user: int) -> State:
    header = states.headers[states.slots[user]]
    block, blocks = header["start"] // BLOCK_TOKENS, header["capacity"] // BLOCK_TOKENS
    return State(
        states.tokens[header["start"] :][: header["length"]],
        states.entries[block * _BLOCK_ENTRIES :][: blocks * _BLOCK_ENTRIES],
        states.filters[block * _BLOCK_FILTER_BYTES :][: header["filter_bytes"]],
    )


@compiled
def item_of(tokens: Tokens, token: int) -> int:
    return int(tokens[token]["item"])


@compiled
def is_rejected(tokens: Tokens, token: int) -> bool:
    return bool(tokens[token]["marks"] & REJECTED)


@compiled
def latest_accepted(tokens: Tokens, token: int) -> int:
    """Returns this token or, if it is rejected, the last before it that is not, or -1."""
    for earlier in range(token, max(-1, token - _LONGEST_RUN), -1):
        if not is_rejected(tokens, earlier):
            return earlier
    return -1


@compiled
def earlier_token(tokens: Tokens, token: int) -> int:
    """Returns the last token before this one with the same item, or -1."""
    distance = int(tokens[token]["earlier"])
    return token - distance if distance else -1


@compiled
def previous_move(tokens: Tokens, token: int) -> int:
    """Returns the last token before this one with another item, or -1."""
    for before in range(token - 1, max(-1, token - 1 - _LONGEST_RUN), -1):
        if tokens[before]["item"] != tokens[token]["item"]:
            return before
    return -1


@compiled
def next_move(tokens: Tokens, token: int) -> int:
    """Returns the first token after this one with another item, or -1."""
    for after in range(token + 1, min(len(tokens), token + 1 + _LONGEST_RUN)):
        if tokens[after]["item"] != tokens[token]["item"]:
            return after
    return -1


@compiled
def feature_of(tokens: Tokens, token: int, column: int) -> int:
    """Takes a column of the encoder's tokens, such as `TOKEN_TYPE`."""
    return int(tokens[token]["features"][column - 1])


@loop
def place(states: States, starts: LongVector, blocks: LongVector, catalogue_size: int) -> None:
    """Gives each user an empty state in so many blocks from a start."""
    for user in range(len(states.slots)):
        start, capacity = starts[user] * BLOCK_TOKENS, blocks[user] * BLOCK_TOKENS
        is_inside = start >= 0 and capacity > 0 and start + capacity <= len(states.tokens)
        if not (is_inside and 0 <= states.slots[user] < len(states.headers)):
            raise IndexError("a user's state would lie outside its pool")
        header = states.headers[states.slots[user]]
        header["start"], header["capacity"] = start, capacity
        header["length"] = header["absorbed"] = header["impressions_before"] = 0
        header["last_time"] = header["after_negative"] = 0
        # A power of two, and no more than gives each item of the catalogue a bit.
        size = _BLOCK_FILTER_BYTES
        while 2 * size <= blocks[user] * _BLOCK_FILTER_BYTES and 8 * size < catalogue_size:
            size *= 2
        header["filter_bytes"] = size
        header["counts"][:] = 0
        header["profile"][:] = f.UNKNOWN
        header["situation"][:] = f.UNKNOWN
        state = state_of(states, user)
        state.entries[:] = 0
        state.filter[:] = 0
