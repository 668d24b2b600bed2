"""Keeps each active user's encoding, so that an event costs one token."""

from array import array
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engine.arrays import Floats, Ints
from engine.config import ModelConfig
from engine.features import MAX_ATTRIBUTES
from engine.history.history import History
from engine.history.states import UserState, absorb_all, addresses, lengths_of, tokens_at
from engine.runtime.backend import Backend
from engine.vocabulary import Vocabulary

SCRATCH_SLOTS = 16  # the first ones, which no user holds
_SLOTS_SHARE = 0.85  # of the budget. A slot's memory stays once used, so states need the rest.
_MAX_STEPS = 8  # with more new tokens than this, a prefill is cheaper
_PREFILL_PADDING = 16


class Users(NamedTuple):
    """A batch as the model sees it."""

    states: Sequence[UserState]
    addresses: Ints
    slots: Ints
    vectors: Floats
    profiles: Ints

    def of(self, users: slice) -> "Users":
        return Users(*(column[users] for column in self))  # type: ignore[arg-type]


@dataclass(slots=True)
class _Encoding:
    slot: int
    state: UserState
    edition: object  # of the history that the state follows


def _slot_bytes(config: ModelConfig) -> int:
    return config.slot_bytes + 4 * (config.width + MAX_ATTRIBUTES + 1)


def slots_within(budget_bytes: int, config: ModelConfig) -> int:
    return SCRATCH_SLOTS + max(1, int(_SLOTS_SHARE * budget_bytes) // _slot_bytes(config))


class EncodingCache:
    """Decides who holds a slot and what must be computed. The back end holds the tensors."""

    def __init__(
        self, backend: Backend, config: ModelConfig, vocabulary: Vocabulary, budget_bytes: int
    ) -> None:
        self._backend, self._config, self._vocabulary = backend, config, vocabulary
        self._spare_bytes = budget_bytes
        self._encodings: OrderedDict[str, _Encoding] = OrderedDict()
        self._used_slots = SCRATCH_SLOTS
        self._free_slots: list[int] = []
        self._vectors = np.zeros((backend.slots, config.width), np.float32)
        self._profiles = np.zeros((backend.slots, MAX_ATTRIBUTES), np.int32)
        self._encoded = np.zeros(backend.slots, np.int32)  # the tokens that a slot reflects
        self.capacity = backend.slots - SCRATCH_SLOTS
        self.hits = self.misses = 0

    def update(self, histories: Sequence[History]) -> Users:
        """Of distinct users, no more than the capacity."""
        encodings = self._follow(histories)
        states = [encoding.state for encoding in encodings]
        places = addresses(states)
        slots = np.array([encoding.slot for encoding in encodings], np.int32)
        misses = self._encode(places, slots)
        self.hits += len(states) - misses
        self.misses += misses
        while self._spare_bytes < 0 and len(self._encodings) > len(states):
            self._evict_oldest()
        return Users(states, places, slots, self._vectors[slots], self._profiles[slots])

    def _encode(self, places: Ints, slots: Ints) -> int:
        """Brings the slots up to the states at these addresses. Returns the misses."""
        lengths, encoded = lengths_of(places), self._encoded[slots]
        missed = lengths - encoded > np.where(encoded, _MAX_STEPS, 1)
        afresh = missed if self._config.is_cached else lengths > encoded
        if afresh.any():
            self._prefill(places[afresh], slots[afresh], lengths[afresh])
        self._step(places, slots, lengths)
        return int(np.count_nonzero(missed))

    def copies(self, users: Users, room: int) -> Users:
        """In the scratch slots, each with room for so many more events."""
        states = [state.copy(room) for state in users.states]
        slots = np.arange(len(users.slots), dtype=np.int32)
        self._backend.copy_slots(users.slots, slots)
        self._encoded[slots] = self._encoded[users.slots]
        return users._replace(states=states, addresses=addresses(states), slots=slots)

    def advanced(self, copies: Users) -> Users:
        """After their states have taken more events."""
        self._encode(copies.addresses, copies.slots)
        return copies._replace(vectors=self._vectors[copies.slots])

    def _follow(self, histories: Sequence[History]) -> list[_Encoding]:
        """Brings each user's state up to their history."""
        known = [self._encodings.get(history.user_id) for history in histories]
        for history, encoding in zip(histories, known, strict=True):
            if encoding:  # before anyone is evicted
                self._encodings.move_to_end(history.user_id)
        encodings, bounds, item_ids, rows = [], [0], list[str](), array("q")
        for history, encoding in zip(histories, known, strict=True):
            encoding = encoding or self._admit(history)
            state, events = encoding.state, len(history.item_ids)
            if encoding.edition is not history.edition or not state.has_room(
                events - state.absorbed
            ):
                self._rebuild(encoding, history)
            else:
                item_ids += history.item_ids[state.absorbed :]
                rows += history.flat_rows[3 * state.absorbed :]
                state.absorbed = events
            encodings.append(encoding)
            bounds.append(len(item_ids))
        absorb_all(
            addresses([encoding.state for encoding in encodings]),
            np.array(bounds[:-1], np.int64),
            np.array(bounds[1:], np.int64),
            self._vocabulary.keys(item_ids),
            np.frombuffer(rows, np.int64).reshape(-1, 3),
        )
        return encodings

    def _admit(self, history: History) -> _Encoding:
        if not self._free_slots:
            if self._used_slots < self._backend.slots:
                self._free_slots.append(self._used_slots)
                self._used_slots += 1
                self._spare_bytes -= _slot_bytes(self._config)
            else:
                self._evict_oldest()
        slot = self._free_slots.pop()
        self._encoded[slot] = self._vectors[slot] = 0
        encoding = _Encoding(slot, self._state_of(history, slot), history.edition)
        self._encodings[history.user_id] = encoding
        return encoding

    def _rebuild(self, encoding: _Encoding, history: History) -> None:
        """The slot stays valid if the tokens in it still begin the history."""
        slot, encoded = encoding.slot, self._encoded[encoding.slot]
        old, new = encoding.state, self._state_of(history, slot)
        if not np.array_equal(old.tokens[:encoded], new.tokens[:encoded]):
            self._encoded[slot] = self._vectors[slot] = 0
        encoding.state, encoding.edition = new, history.edition
        self._spare_bytes += old.nbytes

    def _state_of(self, history: History, slot: int) -> UserState:
        keys = self._vocabulary.keys(history.item_ids)
        strangers = int(np.count_nonzero(keys < 0)) * 3 // 2
        state = UserState(len(keys) * 3 // 2 + 32, len(self._vocabulary), strangers)
        state.absorb(keys, history.rows())
        self._profiles[slot] = self._vocabulary.profile(history.attributes)
        self._spare_bytes -= state.nbytes
        return state

    def _evict_oldest(self) -> None:
        _, encoding = self._encodings.popitem(last=False)
        self._free_slots.append(encoding.slot)
        self._spare_bytes += encoding.state.nbytes

    def user_ids(self) -> list[str]:
        return list(self._encodings)

    def drop(self, user_ids: Iterable[str]) -> None:
        for user_id in self._encodings.keys() & user_ids:
            self._encodings.move_to_end(user_id, last=False)
            self._evict_oldest()

    def _prefill(self, places: Ints, slots: Ints, lengths: Ints) -> None:
        """Encodes users of like length together."""
        longest_first = np.argsort(-lengths)
        widths = np.minimum(lengths[longest_first], self._config.reach())
        start = 0
        while start < len(widths):
            width = int(widths[start])
            alike = int(np.count_nonzero(widths[start:] >= width - _PREFILL_PADDING))
            group = longest_first[
                start : start + min(alike, 1 + self._backend.prefill_tokens // width)
            ]
            positions = np.add(lengths[group, None], np.arange(-width, 0), dtype=np.int32)
            tokens = tokens_at(places[group], positions)
            self._vectors[slots[group]] = self._backend.prefill(tokens, positions, slots[group])
            start += len(group)
        self._encoded[slots] = lengths

    def _step(self, places: Ints, slots: Ints, lengths: Ints) -> None:
        while (behind := self._encoded[slots] < lengths).any():
            places, slots, lengths = places[behind], slots[behind], lengths[behind]
            positions = self._encoded[slots, None]
            self._vectors[slots] = self._backend.step(
                tokens_at(places, positions), positions, slots
            )
            self._encoded[slots] += 1
