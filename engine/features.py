"""The model's inputs, each declared once. Array shapes, columns and layers all follow from here.

A bundle keeps the `Layout` that it was trained with. Serving computes today's layout and passes
each model the columns that it knows, so a new declaration leaves older bundles working. Token
types, tasks and situations differ from model to model, since training takes them from the log.
"""

import msgspec
import numpy as np

from schemas.event_types import NEGATIVE_TYPES, POSITIVE_TYPES, EventType

UNKNOWN = 0  # the index of any item or attribute that the model was not trained on; also padding

CLICK = int(EventType.CLICK)
PLAY = int(EventType.PLAY)
FAVOURITE = int(EventType.FAVOURITE)
DISLIKE = int(EventType.DISLIKE)
IMPRESSION = int(EventType.IMPRESSION)
CART = int(EventType.CART)
PURCHASE = int(EventType.PURCHASE)
# By an event's type.
IS_POSITIVE = np.array([kind in POSITIVE_TYPES for kind in EventType])
IS_NEGATIVE = np.array([kind in NEGATIVE_TYPES for kind in EventType])

# An event of a history, without its item.
EVENT = np.dtype(
    [("time", np.int64), ("watch_ms", np.int32), ("amount", np.uint8), ("type", np.uint8)]
)
NOT_WATCHED = -1
AMOUNT_LEVELS = 48

MAX_ATTRIBUTES = 16
MAX_SITUATIONS = 10
TEXT_WIDTH, TEXT_STEPS = 256, 127  # a text vector has so many bytes, and this length
ITSELF, NEIGHBOUR, RECENT = range(RELATIONS := 3)
EVENT_AGES, TIME_AGES = 12, 4
_OTHER_ITEM_STATISTICS = 6
_CONTENT_SIGNALS = ("content.lift", "content.best", "content.recent", "content.latest")


class Layout(msgspec.Struct, frozen=True):
    token_features: dict[str, int]
    """What the encoder is told of each token beside its item, and how many values each has."""
    counts: tuple[str, ...]
    """A user's running counts, which the ranker reads."""
    signals: tuple[str, ...]
    """What the ranker is told of each candidate, named after the source that computes it."""
    token_types: tuple[str, ...] = ("click", "play", "favourite", "dislike")
    """The values of the feature `types`. These four come first, and a log may add others."""
    tasks: tuple[str, ...] = ("click", "play", "favourite", "watch_ms")
    """The heads. A log's other positive types come before the last."""
    situations: tuple[str, ...] = ()
    """The fields of the context, and the clocks. They follow a token's features and a profile."""
    situation_values: int = 0
    head_signals: tuple[str, ...] = _CONTENT_SIGNALS
    """Signals that come from earlier events alone, which the heads learn from the whole log."""
    hides_rejected: bool = False
    """Whether the model was trained without the items that negative events took back."""

    @property
    def first_situation_column(self) -> int:
        return 1 + len(self.token_features)

    @property
    def token_limits(self) -> tuple[int, ...]:
        """How many values each of a token's columns has, after the item's."""
        return *self.token_features.values(), *[1 + self.situation_values] * len(self.situations)

    @property
    def head_columns(self) -> list[int]:
        return list(map(self.signals.index, self.head_signals))

    @property
    def item_statistics(self) -> int:
        return len(self.tasks) + _OTHER_ITEM_STATISTICS

    @property
    def context_shape(self) -> tuple[int, ...]:
        """How the GSU describes an event that it found: relation, type, events ago and time ago."""
        return RELATIONS, self.token_features["types"], EVENT_AGES, TIME_AGES

    def token_column(self, feature: str) -> int:
        """Returns a feature's column in the encoder's tokens, whose first is the item."""
        return 1 + list(self.token_features).index(feature)

    def signals_of(self, source: str) -> slice:
        own = [n for n, name in enumerate(self.signals) if name.startswith(f"{source}.")]
        return slice(own[0], own[-1] + 1)

    def signal_columns(self, source: str, *names: str) -> list[int]:
        return [self.signals.index(f"{source}.{name}") for name in names]


LAYOUT = Layout(
    token_features={"types": 4, "gaps": 32, "amounts": AMOUNT_LEVELS},
    counts=(
        *("click", "play", "favourite", "dislike", "impression"),
        *("shown click", "shown play", "shown favourite"),  # since the user's first impression
        "interactions",  # moves from one item to another
        "watches",
        "log watch seconds",
        *("cart", "purchase", "skip", "positive", "negative", "neutral"),
    ),
    signals=(
        *("gsu.repeats", "gsu.matches", "gsu.best", "gsu.total", "gsu.recent"),
        *("transitions.next after latest", "transitions.near latest"),
        *("transitions.next after previous", "transitions.near previous"),
        *("transitions.next after earlier", "transitions.near earlier"),
        "transitions.sources",
        *_CONTENT_SIGNALS,
        *("own steps.next", "own steps.share", "own steps.last time", "own steps.minutes ago"),
        *("own steps.same two", "own steps.soon after", "own steps.before"),
        *("own steps.after previous", "own steps.visits"),
        *("own items.taken", "own items.is current", "own items.events ago"),
        *("own items.minutes ago", "own items.lately", "own items.liked"),
        *("own items.gap before", "own items.gap after", "own items.span"),
        *("own items.repeat rate", "own items.gap", "own items.in cart", "own items.bought"),
        *("live.minutes share", "live.hour share", "live.day share", "live.hour count"),
        *("live.minutes step share", "live.hour step share", "live.steps from latest"),
        *("live.lately after latest", "live.after latest", "live.second after latest"),
        *("live.lately after previous", "live.after previous", "live.second after previous"),
        *("support.interactions", "support.untrained", "support.of current", "support.lately"),
        *("shown.times", "shown.lately"),
        *("text.latest", "text.recent", "text.best"),
    ),
    head_signals=(
        *_CONTENT_SIGNALS,
        *("own items.taken", "own items.events ago", "own items.minutes ago", "own items.lately"),
        *("own items.liked", "own items.in cart", "own items.bought"),
    ),
    hides_rejected=True,
)

TOKEN_ITEM = 0
TOKEN_TYPE, TOKEN_GAP, TOKEN_AMOUNT = map(LAYOUT.token_column, ("types", "gaps", "amounts"))
GAP_BUCKETS = LAYOUT.token_features["gaps"]
