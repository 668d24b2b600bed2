"""The `[mapping]` table."""

from typing import Literal

from pydantic import Field

from schemas.errors import StreamrecError
from schemas.event import EventMessage
from schemas.event_types import ONLY_BUILT_IN, EventTypes
from schemas.fields import quoted
from schemas.limits import MAX_CONTEXT_FIELDS
from schemas.mapping import paths
from schemas.mapping.events import CONTEXT, IGNORE, EventMapping
from stream_app.settings.fields import Paths, Section

_EVENT_FIELDS = [
    *(name for name in EventMessage.__struct_fields__ if name != "context"),
    *("watch_seconds", "duration_seconds"),
]


class Target(Section, frozen=True):
    """Names an event type even where the bare word means something else."""

    type: str


class MappingSettings(Section, frozen=True):
    each: Paths = []
    """A list in the record, each element of which is an event."""
    user_id: Paths = []
    """Like each field below, a dotted path or a list of alternatives."""
    item_id: Paths = []
    type: Paths = []
    """Where the event's name is."""
    timestamp: Paths = []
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
    types: dict[str, str | Target] = {}
    """Each event name's type, or `ignore`. Write the type `skip` as `{ type = "skip" }`."""
    topic_types: dict[str, str | Target] = {}
    """A topic's name, and the type of all its records."""
    min_watch_ms: int = Field(default=0, ge=0)
    """A shorter play is not one."""
    short_play: Literal["click", "skip", "ignore"] = "click"
    """What it is then: a `click`, a `skip`, or nothing with `ignore`."""

    def compiled(self, known: EventTypes = ONLY_BUILT_IN) -> EventMapping:
        by_field = {name: getattr(self, name) for name in _EVENT_FIELDS}
        by_field |= {CONTEXT + name: own for name, own in self.context.items()}
        types = _labels("types", self.types, known)
        return EventMapping(
            paths.Paths(by_field, self.each),
            known.spellings | {name.casefold(): label for name, label in types.items()},
            _labels("topic_types", self.topic_types, known),
            self.min_watch_ms,
            self.short_play,
        )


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
