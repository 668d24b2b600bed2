"""What to play next, and after that: each item is chosen as if the user had taken those before."""

import numpy as np

from engine import features as f
from engine.arrays import Ints
from engine.history.state_cache import SCRATCH_SLOTS, Users
from engine.history.states import (
    UserState,
    absorb_all,
    bar,
    gap_in,
)
from engine.rules.policy import Blend
from engine.search.retrieval import Permits
from engine.serving.model import ServedModel
from engine.serving.wire import scored_items
from schemas.recommendation import ScoredItem

_HABIT_TOKENS = 32


def queues(
    model: ServedModel, users: Users, permits: Permits, blend: Blend, length: int
) -> list[list[ScoredItem]]:
    """On copies of the users' states and slots."""
    pieces = (
        slice(start, start + SCRATCH_SLOTS) for start in range(0, len(users.slots), SCRATCH_SLOTS)
    )
    return [
        queue
        for piece in pieces
        for queue in _generate(model, users.of(piece), permits.of(piece), blend, length)
    ]


def _generate(
    model: ServedModel, real: Users, permits: Permits, blend: Blend, length: int
) -> list[list[ScoredItem]]:
    users = model.cache.copies(real, length)
    states, each = users.states, np.arange(len(real.slots))
    moves = np.array(list(map(_usual_move, states)))
    rows, chosen = moves.copy(), []
    taken = np.array([state.tokens[-1, f.TOKEN_ITEM] for state in states])
    for _ in range(length):
        bar(users.addresses, taken)  # so that nothing comes twice
        count = model.config.retrieval.candidates
        found = model.search.retrieve(users.addresses, users.vectors, permits, count)
        scores = model.rank(users, found).scores
        logs = np.where(found.candidates, blend.logs(scores, model.facts.tasks), -np.inf)
        best = (each, logs.argmax(1))
        taken = found.candidates[best]
        chosen.append((taken, np.exp(logs[best]), scores[best]))
        rows[:, f.ROW_TIME] = [state.last_time for state in states] + moves[:, f.ROW_TIME]
        absorb_all(users.addresses, each, each + 1, taken, rows)
        users = model.cache.advanced(users)
    items, blended, scores = (np.stack(column, 1) for column in zip(*chosen, strict=True))
    lengths = np.count_nonzero(items, axis=1)
    return scored_items(model.items.item_ids[items], blended, scores, lengths, model.facts.tasks)


def _usual_move(state: UserState) -> Ints:
    """A history's row, with a gap for its time: how this user tends to go on to another item."""
    tokens = state.tokens[-_HABIT_TOKENS:]
    openers = tokens[np.diff(tokens[:, f.TOKEN_ITEM], prepend=-1) != 0]
    kind = np.bincount(openers[:, f.TOKEN_TYPE], minlength=f.DISLIKE)[: f.DISLIKE].argmax()
    gap = gap_in(int(np.median(openers[:, f.TOKEN_GAP])))
    return np.array([kind, gap, f.NOT_WATCHED], np.int64)
