"""The tables that have an entry for each event type."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from engine.rules.policy import Blend
from schemas.event_types import Declaration, EventType, check_type_name
from schemas.limits import MAX_DECLARED_TYPES
from stream_app.settings.fields import Duration, LowerCase, Section

Weight = Annotated[float, Field(ge=0, le=4)]


class DeclaredType(Section, frozen=True):
    signal: Annotated[Literal["positive", "negative", "neutral"], LowerCase]
    """`positive`, `negative` or `neutral`. A neutral event joins the history but is no target."""
    negative_below: float | None = Field(default=None, allow_inf_nan=False)
    """An event with a lower `value` is negative."""

    @property
    def declaration(self) -> Declaration:
        return Declaration(EventType[self.signal.upper()], self.negative_below)


DeclaredTypes = Annotated[
    dict[Annotated[str, AfterValidator(check_type_name)], DeclaredType],
    Field(max_length=MAX_DECLARED_TYPES),
]


class Weights(Section, frozen=True, extra="allow"):
    __pydantic_extra__: dict[str, Weight] = Field(init=False)

    next: Weight = Blend.next
    """`score` is the product of the scores, each raised to its weight."""
    click: Weight = Blend.click
    play: Weight = Blend.play
    favourite: Weight = Blend.favourite
    cart: Weight = Blend.cart
    purchase: Weight = Blend.purchase
    """A declared type takes a weight under its own name. Without one, it has 0."""
    watch_ms: Weight = Blend.watch_ms
    """Watch time counts in minutes."""

    @property
    def blend(self) -> Blend:
        built_in = {name: getattr(self, name) for name in Weights.model_fields}
        return Blend(**built_in, declared=dict(self.__pydantic_extra__))


class Retention(Section, frozen=True, extra="allow"):
    __pydantic_extra__: dict[str, Duration | None] = Field(init=False)

    impression: Duration | None = None
    """How long events of a type are kept, as in `30d`. Without it, for good."""
    click: Duration | None = None
    play: Duration | None = None
    favourite: Duration | None = None
    dislike: Duration | None = None
    cart: Duration | None = None
    purchase: Duration | None = None
    skip: Duration | None = None
    """A declared type takes a duration under its own name."""
