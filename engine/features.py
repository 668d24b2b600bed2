"""The model's inputs, each declared once. Array shapes, columns and layers all follow from here.

A bundle keeps the `Layout` that it was trained with. Serving computes today's layout and passes
each model the columns that it knows, so a new declaration leaves older bundles working.
"""

import msgspec
import numpy as np

from schemas.event_types import EventType

UNKNOWN = 0  # the index of any item or attribute that the model was not trained on; also padding

CLICK = int(EventType.CLICK)
PLAY = int(EventType.PLAY)
FAVOURITE = int(EventType.FAVOURITE)
DISLIKE = int(EventType.DISLIKE)
IMPRESSION = int(EventType.IMPRESSION)

# An event of a history, without its item.
EVENT = np.dtype(
    [("time", np.int64), ("watch_ms", np.int32), ("amount", np.uint8), ("type", np.uint8)]
)
NOT_WATCHED = -1
AMOUNT_LEVELS = 48


class Layout(msgspec.Struct, frozen=True):
    token_features: dict[str, int]
    """What the encoder is told of each token beside its item, and how many values each has."""
    counts: tuple[str, ...]
    """A user's running counts, which the ranker reads."""
    signals: tuple[str, ...]
    """What the ranker is told of each candidate, named after the source that computes it."""

    def token_column(self, feature: str) -> int:
        """Returns a feature's column in the encoder's tokens, whose first is the item."""
        return 1 + list(self.token_features).index(feature)

    def signals_of(self, source: str) -> slice:
        own = [n for n, name in enumerate(self.signals) if name.startswith(f"{source}.")]
        return slice(own[0], own[-1] + 1)

    def signal_columns(self, source: str, *names: str) -> list[int]:
        return [self.signals.index(f"{source}.{name}") for name in names]


LAYOUT = Layout(
    token_features={"types": 4, "gaps": 32},
    counts=(
        *("click", "play", "favourite", "dislike", "impression"),
        *("shown click", "shown play", "shown favourite"),  # since the user's first impression
        "interactions",  # moves from one item to another
        "watches",
        "log watch seconds",
    ),
    signals=(
        *("gsu.repeats", "gsu.matches", "gsu.best", "gsu.total", "gsu.recent"),
        *("transitions.next after latest", "transitions.near latest"),
        *("transitions.next after previous", "transitions.near previous"),
        *("transitions.next after earlier", "transitions.near earlier"),
        "transitions.sources",
        *("content.lift", "content.best", "content.recent", "content.latest"),
        *("own steps.next", "own steps.share", "own steps.last time", "own steps.minutes ago"),
        *("own steps.same two", "own steps.soon after", "own steps.before"),
        *("own steps.after previous", "own steps.visits"),
        *("own items.taken", "own items.is current", "own items.events ago"),
        *("own items.minutes ago", "own items.lately", "own items.liked"),
        *("own items.gap before", "own items.gap after", "own items.span"),
        *("own items.repeat rate", "own items.gap"),
        *("live.minutes share", "live.hour share", "live.day share", "live.hour count"),
        *("live.minutes step share", "live.hour step share", "live.steps from latest"),
        *("live.lately after latest", "live.after latest", "live.second after latest"),
        *("live.lately after previous", "live.after previous", "live.second after previous"),
        *("support.interactions", "support.untrained", "support.of current", "support.lately"),
        *("shown.times", "shown.lately"),
    ),
)

TOKEN_ITEM = 0
TOKEN_TYPE, TOKEN_GAP = map(LAYOUT.token_column, ("types", "gaps"))
TOKEN_COLUMNS = 1 + len(LAYOUT.token_features)
TOKEN_TYPES, GAP_BUCKETS = LAYOUT.token_features["types"], LAYOUT.token_features["gaps"]

MAX_ATTRIBUTES = 16
ITEM_STATISTICS = 10

# How the GSU describes an event that it found: relation x type x events ago x time ago.
ITSELF, NEIGHBOUR, RECENT = range(3)
CONTEXT_SHAPE = (3, TOKEN_TYPES, 12, 4)
