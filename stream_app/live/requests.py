"""What a caller can ask for, through HTTP, the command line or Python."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from engine.history.history import History
from engine.rules.policy import Ask
from engine.serving.recommender import Recommender
from schemas.catalogue import STANDARD_ITEM_FIELDS
from schemas.errors import InvalidRecordError
from schemas.event import Event, EventMessage, parse_context
from schemas.event_types import WITHOUT_ITEM
from schemas.fields import convert, quoted, wall_clock_ms
from schemas.limits import MAX_LIST_ITEMS, MAX_REQUEST_EVENTS
from schemas.recommendation import DEFAULT_SURFACE, Recommendation, ScoredItem
from stream_app.settings import Settings
from stream_app.store.stores import Stores

NO_USER = ""


@dataclass(frozen=True, eq=False)
class Request:
    user_id: str
    ask: Ask
    events: Sequence[Event] = ()  # that are supposed to have just happened
    item_ids: Sequence[str] | None = None  # to rank, in place of a list

    @property
    def is_plain(self) -> bool:
        """Whether it can share a batch with other users' requests."""
        return not self.events and self.item_ids is None

    def answer(self, recommender: Recommender, history: History) -> Recommendation:
        if self.events:
            history = recommender.supposing(history, self.events)
        if self.item_ids is not None:
            return recommender.rank(history, self.item_ids, self.ask)
        return recommender.recommend([history], self.ask)[0]


class Surfaces:
    """Turns a caller's parameters into requests, on top of a surface's settings."""

    def __init__(self, settings: Settings) -> None:
        self._types = settings.event_types
        self.asks = {name: own.ask(name) for name, own in settings.lists.items()}
        self.published = [self.asks[name] for name in settings.published_surfaces]

    def ask(
        self,
        surface: str | None = None,
        k: int | None = None,
        condition: str | None = None,
        categories: Iterable[str] = (),
        excluded: Iterable[str] = (),
        reasons: bool | None = None,
        queue: int | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Ask:
        if (usual := self.asks.get(surface or DEFAULT_SURFACE)) is None:
            raise InvalidRecordError(
                f"surface {quoted(surface)} is not one of {', '.join(self.asks)}"
            )
        if k is not None and not 1 <= k <= MAX_LIST_ITEMS:
            raise InvalidRecordError(f"k must be from 1 to {MAX_LIST_ITEMS:,}")
        ask = usual.refined(k, _split(categories), _split(excluded), reasons, queue, condition)
        if context:
            message = convert({"user_id": "-", "type": "", "context": context}, EventMessage)
            ask = replace(
                ask, context=tuple(sorted((parse_context(message.context or {}) or {}).items()))
            )
        return ask

    def supposed_events(self, records: Sequence[Mapping[str, Any]]) -> list[Event]:
        """An event needs only an item. By default it is a click that has just happened."""
        if len(records) > MAX_REQUEST_EVENTS:
            raise InvalidRecordError(f"a request takes at most {MAX_REQUEST_EVENTS:,} events")
        events, now_ms = [], wall_clock_ms()
        for place, record in enumerate(records):
            try:
                message = convert({"type": "click", **record, "user_id": "-"}, EventMessage)
                events.append(Event.from_message(message, 0, now_ms, self._types))
                if events[-1].type in WITHOUT_ITEM:
                    raise InvalidRecordError(f"a {events[-1].label} event cannot be supposed")
            except InvalidRecordError as error:
                raise InvalidRecordError(f"events[{place}]: {error}") from None
        return events


def related_request(item_id: str, user_id: str | None, ask: Ask) -> Request:
    return Request(user_id or NO_USER, replace(ask, related_to=item_id, queue=0))


def rank_request(user_id: str, item_ids: Sequence[str], ask: Ask, k: int | None) -> Request:
    """Without `k`, every item comes back."""
    if len(item_ids) > MAX_LIST_ITEMS:
        raise InvalidRecordError(f"at most {MAX_LIST_ITEMS:,} items can be ranked at once")
    return Request(user_id, replace(ask, k=k or MAX_LIST_ITEMS, queue=0), (), item_ids)


def check_request(recommender: Recommender, ask: Ask, fields: Sequence[str] = ()) -> None:
    """Raises if a request names a field that no item has. Any thread may call it."""
    if ask.filter:
        recommender.selections.check(ask.filter)
    for name in fields:
        if name != "item_id" and name in ScoredItem.__struct_fields__:
            raise InvalidRecordError(f"fields: a listed item has its own {quoted(name)}")
        if name not in STANDARD_ITEM_FIELDS and name not in recommender.catalogue.field_kinds:
            raise InvalidRecordError(f"fields: no item has a field {quoted(name)}")


def with_fields(stores: Stores, served: Recommendation, fields: Sequence[str]) -> dict[str, Any]:
    """Returns the message with these fields of each item's record, where it has them."""
    message: dict[str, Any] = msgspec.to_builtins(served)
    listed = [*message["items"], *message.get("queue", ())]
    records = {
        each.item_id: each for each in stores.catalogue.items({e["item_id"] for e in listed})
    }
    for item in listed:
        if record := records.get(item["item_id"]):
            for name in fields:
                if (value := record.field(name)) is not None:
                    item.setdefault(name, value)
    return message


def field_names(given: Iterable[str]) -> list[str]:
    names = (name.strip() for text in given for name in text.split(","))
    return list(dict.fromkeys(filter(None, names)))


def _split(values: Iterable[str]) -> set[str]:
    """An id or a category may itself hold a comma, so a value counts both whole and in parts."""
    return {part for value in values for part in (value, *map(str.strip, value.split(",")))} - {""}
