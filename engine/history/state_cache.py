"""Keeps recent users' states for one model, so that an event only appends a token.

States lie in a ring, and a new one overwrites the oldest. A state costs a few microseconds to
build from its history, so nothing is spent on deciding which to keep.
"""

from collections.abc import Sequence
from itertools import count

import numpy as np

from engine import features as f
from engine.arrays import Flags, Ints, LongVector
from engine.history.history import History
from engine.history.item_numbers import ItemNumbers
from engine.history.situations import Situations
from engine.history.states import BLOCK_BYTES, HEADER, States, blocks_for, place
from engine.history.token_coding import TokenCoding
from engine.loops import loop

_HEADERS_SHARE = 0.05  # of the budget
_MISSING = -1
_FIRST_TICKETS = count(1 << 44, 1 << 44)  # so that no cache takes another's ticket for its own


class StateCache:
    def __init__(
        self, numbers: ItemNumbers, budget_bytes: int, coding: TokenCoding, situations: Situations
    ) -> None:
        self._numbers, self._vocabulary = numbers, numbers.vocabulary
        self._coding, self._situations = coding, situations
        self._slots = 1 + int(_HEADERS_SHARE * budget_bytes) // HEADER.itemsize
        self._blocks = int((1 - _HEADERS_SHARE) * budget_bytes) // BLOCK_BYTES
        self._pool = States.pool(self._slots, self._blocks)
        # Both only grow. Modulo its ring's size, each says where the next state goes.
        self._next_ticket = -(-next(_FIRST_TICKETS) // self._slots) * self._slots
        self._next_block = 0
        self._first_blocks = np.zeros(self._slots, np.int64)  # of each slot, counted that way
        self.hits = self.misses = 0

    def update(self, histories: Sequence[History]) -> States:
        """Returns some distinct users' states, which hold until the next call."""
        tickets = np.array([history.state_ticket for history in histories], np.int64)
        lengths = np.array([len(history.item_ids) for history in histories], np.int64)
        states = self._pool.at(tickets % self._slots)
        absorbed: Ints = np.empty_like(tickets)
        oldest_block = self._next_block - self._blocks
        if _look_up(states, self._first_blocks, oldest_block, tickets, lengths, absorbed):
            states, absorbed = self._admit(histories, states, lengths, absorbed)
        else:
            self.hits += len(histories)

        self._absorb_new_events(histories, states, lengths - absorbed)
        if fields := len(self._situations.fields):
            rows = self._situations.of_contexts([history.context for history in histories])
            rows = self._situations.with_times(rows, states.column("last_time"))
            states.headers["situation"][states.slots, :fields] = rows
        return states

    def _absorb_new_events(self, histories: Sequence[History], states: States, new: Ints) -> None:
        item_ids, names, packed = list[str](), list[str | None](), bytearray()
        for history, unread in zip(histories, new.tolist(), strict=True):
            known = len(history.item_ids) - unread
            if history.names:
                names += [None] * (len(item_ids) - len(names)) + history.names[known:]
            item_ids += history.item_ids[known:]
            packed += history.packed[f.EVENT.itemsize * known :]
        ends, events = np.cumsum(new), np.frombuffer(packed, f.EVENT)
        items, types = self._numbers.assign(item_ids), self._coding.token_types(events, names)
        self._coding.absorb(states, ends - new, ends, items, events, types)

    def _admit(
        self, histories: Sequence[History], found: States, lengths: Ints, absorbed: Ints
    ) -> tuple[States, Ints]:
        """Gives an empty state to each user who lacks one, or is about to lose theirs."""
        blocks = blocks_for(lengths + lengths // 8 + 4)
        is_new = self._with_overwritten(found, blocks, absorbed == _MISSING)
        needed = int(blocks[is_new].sum())
        if needed + blocks.max() > self._blocks or len(histories) > self._slots:
            is_new[:] = True  # the whole budget cannot hold this batch
            states = States.empty(lengths, len(self._vocabulary))
        else:
            states = found.at(found.slots.copy())
            tickets = self._next_ticket + np.arange(np.count_nonzero(is_new))
            self._next_ticket += len(tickets)
            states.slots[is_new] = tickets % self._slots
            self._place(states.of(is_new), tickets, blocks[is_new])
            for user, ticket in zip(np.flatnonzero(is_new).tolist(), tickets.tolist(), strict=True):
                histories[user].state_ticket = ticket

        profiles = states.headers["profile"]
        for user in np.flatnonzero(is_new).tolist():
            if attributes := histories[user].attributes:
                profiles[states.slots[user]] = self._vocabulary.profile(attributes)
        misses = int(np.count_nonzero(is_new))
        self.hits, self.misses = self.hits + len(histories) - misses, self.misses + misses
        return states, np.where(is_new, 0, absorbed)

    def _with_overwritten(self, found: States, blocks: Ints, is_new: Flags) -> Flags:
        """Adds the users whose states the new ones would overwrite, and so on."""
        first_blocks, tickets = self._first_blocks[found.slots], found.column("ticket")
        while True:
            # No state wraps around the ring's end, which may waste the room of one.
            oldest_block = self._next_block + blocks[is_new].sum() + blocks.max() - self._blocks
            oldest_ticket = self._next_ticket + np.count_nonzero(is_new) - self._slots
            widened: Flags = is_new | (first_blocks < oldest_block) | (tickets < oldest_ticket)
            if np.array_equal(widened, is_new):
                return widened
            is_new = widened

    def _place(self, states: States, tickets: Ints, blocks: Ints) -> None:
        firsts = self._next_block + np.cumsum(blocks) - blocks
        ring_end = (self._next_block // self._blocks + 1) * self._blocks
        if (is_past := firsts + blocks > ring_end).any():
            firsts[is_past] += ring_end - firsts[is_past][0]
        self._next_block = int(firsts[-1] + blocks[-1])
        place(states, firsts % self._blocks, blocks, len(self._vocabulary))
        self._first_blocks[states.slots], states.headers["ticket"][states.slots] = firsts, tickets


@loop
def _look_up(
    states: States,
    first_blocks: LongVector,
    oldest_block: int,
    tickets: LongVector,
    lengths: LongVector,
    absorbed: LongVector,
) -> int:
    """Writes how many events each state has absorbed, and returns how many users have none."""
    missing = 0
    for user in range(len(tickets)):
        slot = states.slots[user]
        header = states.headers[slot]
        new_events = lengths[user] - header["absorbed"]
        is_intact = header["ticket"] == tickets[user] != 0 and first_blocks[slot] >= oldest_block
        if is_intact and 0 <= new_events <= header["capacity"] - header["absorbed"]:
            absorbed[user] = header["absorbed"]
        else:
            absorbed[user] = _MISSING
            missing += 1
    return missing
