"""The settings of a list. At the top level they are the default surface's."""

import math
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from engine.rules.filters import FilterError, parse_filter
from engine.rules.policy import Ask, Boost, Policy
from schemas.limits import MAX_LIST_ITEMS, MAX_QUEUE_ITEMS
from schemas.recommendation import DEFAULT_SURFACE, SURFACE_NAME
from stream_app.settings.event_types import Weights
from stream_app.settings.fields import Duration, LowerCase, Section

_MOST_BOOSTS = 16
_MOST_SURFACES = 64
_NAMED_DURATIONS_MS = {"forever": math.inf, "never": -math.inf}


def _valid_filter(text: str) -> str:
    try:
        parse_filter(text) if text.strip() else None
    except FilterError as error:
        raise ValueError(str(error)) from None
    return text.strip()


def _as_time(value: object) -> object:
    return datetime(value.year, value.month, value.day) if type(value) is date else value


def _milliseconds(moment: datetime | None, otherwise: float) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000 if moment else otherwise


def _not_the_default(name: str) -> str:
    if name == DEFAULT_SURFACE:
        raise ValueError("the default surface has the top-level settings, and needs no table")
    return name


FilterText = Annotated[str, AfterValidator(_valid_filter)]
Moment = Annotated[datetime | None, BeforeValidator(_as_time)]


class BoostSettings(Section, frozen=True, validate_by_name=True):
    filter: Annotated[FilterText, StringConstraints(min_length=1)]
    """The items that it favours."""
    factor: float = Field(default=1, ge=0.001, le=1000)
    """Their scores are multiplied by it. Below 1, it holds them back."""
    share: float = Field(default=0, ge=0, le=1)
    """The share of a list's places that they get at least."""
    start: Moment = Field(default=None, alias="from")
    """A date or a time, in UTC unless it has a zone."""
    until: Moment = None
    """The first moment at which it no longer applies."""

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        if not self.model_fields_set & {"factor", "share"}:
            raise ValueError("a boost needs a factor or a share")
        if self.boost.from_ms >= self.boost.until_ms:
            raise ValueError("a boost's `from` must be before its `until`")
        return self

    @property
    def boost(self) -> Boost:
        span = _milliseconds(self.start, -math.inf), _milliseconds(self.until, math.inf)
        return Boost(parse_filter(self.filter), self.factor, self.share, *span)


class ListSettings(Section, frozen=True):
    list_size: int = Field(default=20, ge=1, le=MAX_LIST_ITEMS)
    """Up to 1,000."""
    exclude_seen: bool | None = None
    """Whether lists leave out what the user has taken. Without it, the model learns when to."""
    exclude_current: bool = True
    """If false, a list may hold the item that the user is on."""
    max_ignored: int = Field(default=Policy.max_ignored, ge=0)
    """After so many impressions without a response, an item rests for a day. With 0, none does."""
    diversity: float = Field(default=0.05, ge=0, le=1)
    """From 0, the plain ranking, to 1."""
    max_per_creator: int | None = Field(default=None, ge=1)
    """The most items of one creator in a list."""
    max_per_category: int | None = Field(default=None, ge=1)
    """The most items of one category in a list."""
    exploration: float = Field(default=0.05, ge=0, le=0.5)
    """The share of a list's places that go to items on offer which nobody has taken yet."""
    reasons: bool = False
    """Add to each item the events behind it."""
    queue: int = Field(default=0, ge=0, le=MAX_QUEUE_ITEMS)
    """Add a play-next queue of so many items, up to 100."""
    filter: FilterText = ""
    """A [condition](surfaces.md#filters) that every item must meet, as in `price < 20`."""
    exclude: dict[
        Annotated[str, LowerCase], Annotated[Duration | Literal["forever", "never"], LowerCase]
    ] = {}
    """Event types, each with how long it keeps its item out: a duration, `forever` or `never`."""
    boosts: list[BoostSettings] = Field(default=[], max_length=_MOST_BOOSTS)
    weights: Weights = Weights()

    def ask(self, surface: str = DEFAULT_SURFACE) -> Ask:
        exclude = tuple(
            (
                label,
                1000 * own.total_seconds()
                if isinstance(own, timedelta)
                else _NAMED_DURATIONS_MS[own],
            )
            for label, own in self.exclude.items()
        )
        policy = Policy(
            self.weights.blend,
            self.exclude_seen,
            self.exclude_current,
            self.diversity,
            self.exploration,
            self.max_per_creator,
            self.max_per_category,
            self.max_ignored,
            surface,
            parse_filter(self.filter) if self.filter else None,
            exclude,
            tuple(each.boost for each in self.boosts),
        )
        return Ask(self.list_size, reasons=self.reasons, queue=self.queue, policy=policy)


class SurfaceSettings(ListSettings, frozen=True):
    publish: bool = False
    """Whether the worker writes its lists to the recommendations topic's name plus `.NAME`."""

    def over(self, defaults: ListSettings) -> ListSettings:
        """Returns the defaults with what this surface sets. Weights and exclusions merge by key."""
        own = {name: getattr(self, name) for name in self.model_fields_set - {"publish"}}
        weights = defaults.weights.model_copy(update=self.weights.model_dump(exclude_unset=True))
        merged = {"weights": weights, "exclude": defaults.exclude | self.exclude}
        return defaults.model_copy(update=own | merged)


Surfaces = Annotated[
    dict[
        Annotated[
            str, StringConstraints(pattern=f"^{SURFACE_NAME}$"), AfterValidator(_not_the_default)
        ],
        SurfaceSettings,
    ],
    Field(max_length=_MOST_SURFACES),
]
