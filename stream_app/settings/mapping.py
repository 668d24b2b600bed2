"""The `[mapping]` table."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from schemas.errors import InvalidRecordError
from schemas.event_types import ONLY_BUILT_IN
from schemas.mapping import FIELDS, SKIP, EventMapping
from stream_app.settings.fields import Paths, Section


def _type_or_skip(name: str) -> str:
    try:
        return SKIP if name.lower() == SKIP else ONLY_BUILT_IN.parse(name)[0].label
    except InvalidRecordError as error:
        raise ValueError(str(error)) from None


TypeName = Annotated[str, AfterValidator(_type_or_skip)]


class MappingSettings(Section, frozen=True):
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
    types: dict[str, TypeName] = {}
    """Each event name's type, or `skip`."""
    topic_types: dict[str, TypeName] = {}
    """A topic's name, and the type of all its records."""
    min_watch_ms: int = Field(default=0, ge=0)
    """A shorter play is not one."""
    short_play: Literal["click", "skip"] = "click"
    """What it is then: `click` or `skip`."""

    def compiled(self) -> EventMapping:
        paths = {name: getattr(self, name) for name in FIELDS}
        return EventMapping(paths, self.types, self.topic_types, self.min_watch_ms, self.short_play)
