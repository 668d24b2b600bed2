"""What to play next, and after that: each item is chosen as if the user had taken those before."""

import numpy as np

from engine import features as f
from engine.arrays import Array, Ints
from engine.history.states import States
from engine.history.tokens import absorb, bar_latest, copied, gap_in
from engine.rules.permits import Permits
from engine.rules.policy import Blend
from engine.serving.candidates import candidates
from engine.serving.model import ServedModel, Users
from engine.serving.wire import scored_items
from schemas.recommendation import ScoredItem

_HABIT_TOKENS = 32


def queues(
    model: ServedModel, real: Users, permits: Permits, seeds: Ints, blend: Blend, length: int
) -> list[list[ScoredItem]]:
    """Works on copies of the users' states."""
    states = copied(real.states, length, len(model.vocabulary))
    users, each, chosen = Users(states, real.vectors), np.arange(states.users), []
    moves = usual_moves(states)
    for step in range(length):
        users = model.encode(states) if step else users
        bar_latest(states)  # so that nothing comes twice
        offered = candidates(model, users, permits, seeds, model.config.retrieval.candidates, 0)
        found = model.search.describe(states, offered)
        scores = model.rank(users, found).scores
        logs = np.where(found.candidates, blend.logs(scores, model.facts.tasks), -np.inf)
        best = (each, logs.argmax(1))
        chosen.append((found.candidates[best], np.exp(logs[best]), scores[best]))
        events = moves.copy()
        events["time"] += states.column("last_time")
        absorb(states, each, each + 1, found.candidates[best], events)
    items, blended, scores = (np.stack(column, 1) for column in zip(*chosen, strict=True))
    lengths = np.count_nonzero(items, axis=1)
    return scored_items(
        model.items.numbers.item_ids[items], blended, scores, lengths, model.facts.tasks
    )


def usual_moves(states: States) -> Array:
    return np.array([_usual_move(states.tokens_of(user)) for user in range(states.users)], f.EVENT)


def _usual_move(tokens: Array) -> Array:
    """Returns how this user tends to go on to another item, with a gap for the event's time."""
    latest = tokens[-_HABIT_TOKENS:]
    openers = latest["features"][np.diff(latest["item"], prepend=-1) != 0]
    types, gaps = openers[:, f.TOKEN_TYPE - 1], openers[:, f.TOKEN_GAP - 1]
    move = np.zeros((), f.EVENT)
    move["type"] = np.bincount(types, minlength=f.DISLIKE)[: f.DISLIKE].argmax()
    move["time"], move["watch_ms"] = gap_in(int(np.median(gaps))), f.NOT_WATCHED
    return move
