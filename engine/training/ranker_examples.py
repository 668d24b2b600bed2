"""The ranker's inputs, made by replaying histories through serving's own state and search."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine import features as f
from engine.arrays import Floats, Ints
from engine.config import Config
from engine.model.encoder import Encoder
from engine.serving.gsu import GeneralSearchUnit
from engine.serving.index import ItemIndex
from engine.serving.retrieval import Retrieval
from engine.serving.user_state import UserState
from engine.training.contexts import vectors_at
from engine.training.dataset import Dataset


class SequenceExamples(NamedTuple):
    """The sequence tower's arguments, a row for each example."""

    user_vectors: Floats
    counts: Floats
    candidates: Ints
    match_items: Ints
    match_contexts: Ints
    match_similarities: Floats
    match_summary: Floats


def states_before(data: Dataset, until: Ints) -> Iterator[UserState]:
    """The user's state before each of some ascending events. It moves on when the next is taken."""
    current = None
    for user, event in zip(data.users[until].tolist(), until.tolist(), strict=True):
        if user != current:
            current, state = user, data.empty_state(user)
        data.advance(state, user, event)
        yield state


def counts_before(data: Dataset, until: Ints) -> Floats:
    moments, moment_of = np.unique(until, return_inverse=True)
    counts = np.empty((len(moments), f.USER_COUNTS), np.float32)
    for row, state in enumerate(states_before(data, moments)):
        counts[row] = state.counts
    return counts[moment_of]


class Replay:
    def __init__(
        self,
        data: Dataset,
        encoder: Encoder,
        item_table: Tensor,
        gsu: GeneralSearchUnit,
        config: Config,
    ) -> None:
        self._data, self._encoder, self._item_table, self._gsu = data, encoder, item_table, gsu
        self._config = config

    def with_items(self, until: Ints, items: Ints) -> SequenceExamples:
        """One given candidate before each event."""
        return self._replay(until, items[:, None].astype(np.int32), None)

    def with_candidates(self, until: Ints) -> SequenceExamples:
        """The candidates that serving would retrieve before each event."""
        data, retrieval = self._data, self._config.retrieval
        vectors = self._item_table.cpu().numpy()
        index = ItemIndex.build(vectors) if len(vectors) - 1 > retrieval.exact_up_to else None
        candidates = np.zeros((len(until), retrieval.candidates), np.int32)
        return self._replay(until, candidates, Retrieval(vectors, index, data.exclude_seen))

    def _replay(
        self, until: Ints, candidates: Ints, retrieval: Retrieval | None
    ) -> SequenceExamples:
        vectors = self._vectors_before(until)
        counts = np.empty((len(until), f.USER_COUNTS), np.float32)
        matches = self._gsu.no_matches(*candidates.shape)
        for row, state in enumerate(states_before(self._data, until)):
            if retrieval:
                own = vectors[row : row + 1]
                candidates[row] = retrieval.candidates([state], own, candidates.shape[1])[0]
            self._gsu.search_into(matches, row, state, candidates)
            counts[row] = state.counts
        return SequenceExamples(vectors, counts, candidates, *matches)

    def _vectors_before(self, until: Ints) -> Floats:
        """Zero for a user with no token yet."""
        data, model = self._data, self._config.model
        latest = np.searchsorted(data.token_events, until) - 1
        started = latest >= data.token_starts[data.users[until]]
        vectors = np.zeros((len(until), model.width), np.float32)
        if started.any():
            tokens, token_of = np.unique(latest[started], return_inverse=True)
            encoded = vectors_at(self._encoder, self._item_table, data, tokens, model.reach())
            vectors[started] = encoded[torch.from_numpy(token_of)].cpu().numpy()
        return vectors
