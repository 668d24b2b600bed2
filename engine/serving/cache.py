"""Keeps each active user's encoding, so that an event costs one token."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.arrays import Floats, Ints
from engine.config import ModelConfig
from engine.features import TOKEN_MINUTE
from engine.runtime.backend import Backend
from engine.serving.history import History
from engine.serving.user_state import UserState
from engine.vocabulary import Vocabulary

_MAX_STEPS = 8  # with more new tokens than this, a prefill is cheaper
_PREFILL_TOKENS = 512  # a run's activations then stay in the processor's cache
_PREFILL_PADDING = 16


@dataclass(slots=True)
class Encoding:
    slot: int
    state: UserState
    profile: Ints
    edition: object = None  # of the history that the state follows
    encoded: int = 0  # tokens that the slot reflects


class EncodingCache:
    """Decides who holds a slot and what must be computed. The back end holds the tensors."""

    def __init__(
        self, backend: Backend, config: ModelConfig, vocabulary: Vocabulary, budget_bytes: int
    ) -> None:
        self._backend, self._config, self._vocabulary = backend, config, vocabulary
        self._spare_bytes = budget_bytes
        self._encodings: OrderedDict[str, Encoding] = OrderedDict()
        self._free_slots = list(reversed(range(backend.slots)))
        self._vectors = np.zeros((backend.slots, config.width), np.float32)
        self.hits = self.misses = 0

    def update(self, histories: Sequence[History]) -> tuple[list[Encoding], Floats]:
        """The encodings and vectors of distinct users, at most as many as there are slots."""
        for history in histories:
            if history.user_id in self._encodings:
                self._encodings.move_to_end(history.user_id)
        encodings = [self._follow(history) for history in histories]
        missed = [encoding for encoding in encodings if _needs_prefill(encoding)]
        self.hits += len(encodings) - len(missed)
        self.misses += len(missed)
        self._prefill(missed)
        self._step(encodings)
        vectors = self._vectors[[encoding.slot for encoding in encodings]]
        while self._spare_bytes < 0 and len(self._encodings) > len(encodings):
            self._evict_oldest()
        return encodings, vectors

    def _follow(self, history: History) -> Encoding:
        encoding = self._encodings.get(history.user_id) or self._admit(history)
        state = encoding.state
        if encoding.edition is not history.edition or not state.has_room(
            len(history) - state.absorbed
        ):
            self._rebuild(encoding, history)
        elif len(history) > state.absorbed:
            items = self._vocabulary.items(history.item_ids[state.absorbed :])
            state.absorb(items, history.rows(state.absorbed))
        return encoding

    def _admit(self, history: History) -> Encoding:
        if not self._free_slots:
            self._evict_oldest()
        state, profile = self._state_of(history), self._vocabulary.profile(history.attributes)
        encoding = Encoding(self._free_slots.pop(), state, profile, history.edition)
        self._encodings[history.user_id] = encoding
        self._vectors[encoding.slot] = 0
        self._spare_bytes -= self._config.slot_bytes + state.nbytes
        return encoding

    def _rebuild(self, encoding: Encoding, history: History) -> None:
        """The slot stays valid if the tokens in it still begin the history."""
        old, new = encoding.state, self._state_of(history)
        encoded = encoding.encoded
        if new.length < encoded or not np.array_equal(old.tokens[:encoded], new.tokens[:encoded]):
            encoding.encoded = 0
            self._vectors[encoding.slot] = 0
        encoding.state, encoding.edition = new, history.edition
        encoding.profile = self._vocabulary.profile(history.attributes)
        self._spare_bytes -= new.nbytes - old.nbytes

    def _state_of(self, history: History) -> UserState:
        state = UserState(len(history) * 3 // 2 + 32, len(self._vocabulary))
        state.absorb(self._vocabulary.items(history.item_ids), history.rows())
        return state

    def _evict_oldest(self) -> None:
        _, encoding = self._encodings.popitem(last=False)
        self._free_slots.append(encoding.slot)
        self._spare_bytes += self._config.slot_bytes + encoding.state.nbytes

    def _prefill(self, encodings: list[Encoding]) -> None:
        """Encodes users of like length together."""
        reach = self._config.reach()
        waiting = sorted(encodings, key=lambda encoding: encoding.state.length)
        while waiting:
            group = [waiting.pop()]
            width = min(group[0].state.length, reach)
            while (
                waiting
                and len(group) * width < _PREFILL_TOKENS
                and waiting[-1].state.length >= width - _PREFILL_PADDING
            ):
                group.append(waiting.pop())
            tokens = np.zeros((len(group), width, TOKEN_MINUTE), np.int32)
            for row, encoding in enumerate(group):
                encoding.encoded = length = encoding.state.length
                latest = encoding.state.tokens[max(0, length - width) : length, :TOKEN_MINUTE]
                tokens[row, -len(latest) :] = latest
            lengths = np.array([[encoding.encoded] for encoding in group], np.int32)
            positions = np.add(lengths, np.arange(-width, 0), dtype=np.int32)
            slots = np.array([encoding.slot for encoding in group], np.int32)
            self._vectors[slots] = self._backend.prefill(tokens, positions, slots)

    def _step(self, encodings: list[Encoding]) -> None:
        while encodings := [each for each in encodings if each.encoded < each.state.length]:
            tokens = np.array([each.state.tokens[each.encoded] for each in encodings])
            positions = np.array([[each.encoded] for each in encodings], np.int32)
            slots = np.array([each.slot for each in encodings], np.int32)
            self._vectors[slots] = self._backend.step(
                tokens[:, None, :TOKEN_MINUTE], positions, slots
            )
            for encoding in encodings:
                encoding.encoded += 1


def _needs_prefill(encoding: Encoding) -> bool:
    return encoding.state.length - encoding.encoded > (_MAX_STEPS if encoding.encoded else 1)
