"""How much training saw of an item, which tells the ranker how far to trust the encoder on it."""

from engine.arrays import FloatCube, FloatVector, IntMatrix
from engine.features import LAYOUT, UNKNOWN
from engine.history.states import States, item_of, state_of
from engine.loops import loop

_INTERACTIONS, _UNTRAINED, _OF_CURRENT, _LATELY = LAYOUT.signal_columns(
    "support", "interactions", "untrained", "of current", "lately"
)


@loop
def describe(
    states: States,
    support: FloatVector,
    recent_support: FloatVector,
    candidates: IntMatrix,
    signals: FloatCube,
) -> None:
    """`support` is the log of one plus each item's interactions. Later items have none."""
    for user in range(len(candidates)):
        tokens = state_of(states, user).tokens
        current = item_of(tokens, len(tokens) - 1) if len(tokens) else UNKNOWN
        signals[user, :, _OF_CURRENT] = support[current] / 3 if current < len(support) else 0
        for column in range(candidates.shape[1]):
            item = candidates[user, column]
            own = support[item] if item < len(support) else 0
            signals[user, column, _INTERACTIONS] = own / 3
            signals[user, column, _UNTRAINED] = own == 0
            signals[user, column, _LATELY] = recent_support[item] / 3 if own else 0
