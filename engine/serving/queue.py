"""What to play next, and after that: each item is chosen as if the user had taken those before."""

import numpy as np

from engine import features as f
from engine.arrays import Array, Ints
from engine.history.states import REJECTED, States
from engine.history.tokens import bar_latest, copied, gap_in
from engine.rules.policy import Blend
from engine.serving.candidates import candidates
from engine.serving.model import ServedModel, Users
from engine.serving.model_rules import Scope
from schemas.recommendation import ScoredItem

_HABIT_TOKENS = 32


def queues(
    model: ServedModel, real: Users, scope: Scope, seeds: Ints, blend: Blend, length: int
) -> list[list[ScoredItem]]:
    """Works on copies of the users' states."""
    states = copied(real.states, length, len(model.vocabulary))
    users, each, chosen = Users(states, real.vectors), np.arange(states.users), []
    moves, token_types = usual_moves(states)
    for step in range(length):
        users = model.encode(states) if step else users
        bar_latest(states)  # so that nothing comes twice
        offered = candidates(model, users, scope, seeds, model.config.retrieval.candidates, 0)
        found = model.search.describe(states, offered)
        scores = model.rank(users, found).scores
        logs = np.where(offered, model.blended(states, offered, scores, blend), -np.inf)
        best = (each, logs.argmax(1))
        chosen.append((found.candidates[best], np.exp(logs[best]), scores[best]))
        events = moves.copy()
        events["time"] += states.column("last_time")
        model.coding.absorb(states, each, each + 1, found.candidates[best], events, token_types)
    items, blended, scores = (np.stack(column, 1) for column in zip(*chosen, strict=True))
    lengths = np.count_nonzero(items, axis=1)
    return model.heads.scored_items(model.items.numbers.item_ids[items], blended, scores, lengths)


def usual_moves(states: States) -> tuple[Array, Ints]:
    """Returns how each user tends to go on: an event with a gap for its time, and a token type."""
    habits = np.array([_habit(states.tokens_of(user)) for user in range(states.users)])
    token_types, amounts, gaps_ms = habits.T
    moves = np.zeros(states.users, f.EVENT)
    moves["type"] = np.where(token_types <= f.FAVOURITE, token_types, f.CLICK)
    moves["time"], moves["watch_ms"], moves["amount"] = gaps_ms, f.NOT_WATCHED, amounts
    return moves, token_types.astype(np.uint8)


def _habit(tokens: Array) -> tuple[int, int, int]:
    """Returns the usual type, amount and gap of the tokens that open this user's visits."""
    latest = tokens[-_HABIT_TOKENS:]
    openers = latest[np.diff(latest["item"], prepend=-1) != 0]
    gap_ms = gap_in(int(np.median(openers["features"][:, f.TOKEN_GAP - 1])))
    accepted = openers["features"][openers["marks"] & REJECTED == 0]
    token_type = np.bincount(accepted[:, f.TOKEN_TYPE - 1], minlength=1).argmax()
    amounts = accepted[accepted[:, f.TOKEN_TYPE - 1] == token_type, f.TOKEN_AMOUNT - 1]
    return int(token_type), int(np.bincount(amounts, minlength=1).argmax()), gap_ms
