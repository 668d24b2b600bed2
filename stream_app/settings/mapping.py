"""The `[mapping]` table."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from schemas.errors import StreamrecError
from schemas.event_types import ONLY_BUILT_IN, EventTypes
from schemas.fields import quoted
from schemas.limits import MAX_CONTEXT_FIELDS
from schemas.mapping import paths
from schemas.mapping.catalogue import CatalogueMapping, KeyFormat
from schemas.mapping.events import CONTEXT, EVENT_FIELDS, IGNORE, EventMapping
from schemas.mapping.times import DateOrder
from stream_app.settings.fields import Paths, Section

Constants = dict[str, str | bool | int | float]


def _of_event_fields(constants: Constants) -> Constants:
    for name in constants:
        if name not in EVENT_FIELDS and not name.startswith(CONTEXT):
            raise ValueError(f"{name} is none of {', '.join(EVENT_FIELDS)} or context.NAME")
    return constants


class Target(Section, frozen=True):
    """Names an event type even where the bare word means something else."""

    type: str


class _CatalogueSettings(Section, frozen=True, extra="allow"):
    __pydantic_extra__: dict[str, Paths] = Field(init=False)

    each: Paths = []
    """A list in the record, each element of which is a record."""
    constants: Constants = {}
    """A field's value wherever the record has none."""
    key: Paths = []
    """Where the id is in a tombstone's key. Without it, under the id's own name."""
    key_format: KeyFormat = "auto"
    """`auto`, or `text` or `integer` for keys that could be taken for something else."""

    def compiled(self, kind: Literal["items", "users"]) -> CatalogueMapping:
        by_field = self.model_dump(exclude=set(_CatalogueSettings.model_fields))
        own = paths.Paths(by_field, self.each, self.constants)
        return CatalogueMapping(kind, own, bool(self.model_extra), self.key, self.key_format)


class ItemMappingSettings(_CatalogueSettings, frozen=True):
    item_id: Paths = []
    """Like each field below, a path. Any other name is that of an attribute."""
    title: Paths = []
    description: Paths = []
    categories: Paths = []
    creator: Paths = []
    duration_ms: Paths = []
    duration_seconds: Paths = []
    """In place of `duration_ms`."""
    available: Paths = []
    restrictions: Paths = []
    embedding: Paths = []
    partial: Paths = []


class UserMappingSettings(_CatalogueSettings, frozen=True):
    user_id: Paths = []
    """A path. Any other name is that of an attribute."""


class MappingSettings(Section, frozen=True):
    each: Paths = []
    """A list in the record, each element of which is an event."""
    user_id: Paths = []
    """Like each field below, a dotted path or a list of alternatives."""
    item_id: Paths = []
    type: Paths = []
    """Where the event's name is."""
    timestamp: Paths = []
    time_of_day: Paths = []
    """Added to a `timestamp` that holds only the day."""
    date_order: DateOrder | None = None
    """How to read 01/02/2026: `dmy` or `mdy`."""
    event_id: Paths = []
    watch_ms: Paths = []
    duration_ms: Paths = []
    watch_seconds: Paths = []
    """In place of `watch_ms`."""
    duration_seconds: Paths = []
    """In place of `duration_ms`."""
    value: Paths = []
    surface: Paths = []
    list_id: Paths = []
    previous_id: Paths = []
    context: dict[str, Paths] = Field(default={}, max_length=MAX_CONTEXT_FIELDS)
    """Each name of the context, and its path."""
    constants: Annotated[Constants, AfterValidator(_of_event_fields)] = {}
    """A field's value wherever the record has none."""
    types: dict[str, str | Target] = {}
    """Each event name's type, or `ignore`. Write the type `skip` as `{ type = "skip" }`."""
    topic_types: dict[str, str | Target] = {}
    """A topic's name, and the type of all its records."""
    min_watch_ms: int = Field(default=0, ge=0)
    """A shorter play is not one."""
    short_play: Literal["click", "skip", "ignore"] = "click"
    """What it is then: a `click`, a `skip`, or nothing with `ignore`."""
    items: ItemMappingSettings = ItemMappingSettings()
    users: UserMappingSettings = UserMappingSettings()

    def compiled(self, known: EventTypes = ONLY_BUILT_IN) -> EventMapping:
        """Returns the events' mapping. Tables for items and users alone leave events unmapped."""
        if self.model_fields_set and self.model_fields_set <= {"items", "users"}:
            return EventMapping()
        by_field = {name: getattr(self, name) for name in EVENT_FIELDS if name != "context"}
        by_field |= {CONTEXT + name: own for name, own in self.context.items()}
        types = _labels("types", self.types, known)
        return EventMapping(
            paths.Paths(by_field, self.each, self.constants),
            known.spellings | {name.casefold(): label for name, label in types.items()},
            _labels("topic_types", self.topic_types, known),
            self.min_watch_ms,
            self.short_play,
            self.date_order,
        )


def compiled_mappings(
    settings: MappingSettings | None, known: EventTypes
) -> tuple[EventMapping, CatalogueMapping, CatalogueMapping]:
    """Returns the mappings of events, items and users."""
    if settings is None:
        return EventMapping(), CatalogueMapping("items"), CatalogueMapping("users")
    items, users = settings.items.compiled("items"), settings.users.compiled("users")
    return settings.compiled(known), items, users


def _labels(setting: str, targets: dict[str, str | Target], known: EventTypes) -> dict[str, str]:
    """Returns the type that each name stands for, or `ignore`."""
    labels = {}
    for name, target in targets.items():
        word = (target.type if isinstance(target, Target) else target).lower()
        # Mappings also drop records with a bare "skip", which cannot be meant for "Track Skipped".
        drops = word == "skip" and isinstance(target, str) and "skip" not in name.casefold()
        if drops or word == IGNORE:
            labels[name] = IGNORE
        elif word in known.spellings:
            labels[name] = known.spellings[word]
        else:
            raise StreamrecError(
                f"bad setting mapping.{setting}.{name}: {quoted(word)} is not one of "
                f"{', '.join(known.labels)} or {IGNORE}, and there is no [types.{word}]"
            )
    return labels
