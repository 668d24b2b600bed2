"""The parameters of each request. The OpenAPI document is made from them."""

from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta

from engine.rules.policy import Ask
from schemas.errors import InvalidRecordError
from schemas.fields import Id, decode, parse_id
from schemas.limits import MAX_ID_CHARACTERS, MAX_LIST_ITEMS, MAX_QUEUE_ITEMS, MAX_REQUEST_EVENTS
from stream_app.live.requests import Surfaces, field_names

CONTEXT_PREFIX = "context."
_REPEATED = ("category", "exclude", "fields")
_FILTER_HELP = "A condition on items' fields, as in `price < 20 AND brand IN ('a', 'b')`."


def _texts(most: int, description: str) -> Any:
    return Meta(max_length=most, description=f"{description} Repeat it, or use commas.")


class Query(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """What every request for a list takes."""

    surface: Annotated[str, Meta(description="Whose settings apply.")] | None = None
    k: Annotated[int, Meta(ge=1, le=MAX_LIST_ITEMS, description="Items in the list.")] | None = None
    filter: Annotated[str, Meta(description=_FILTER_HELP)] | None = None
    fields: Annotated[
        list[str] | str, Meta(description="Item fields to add, such as `title`.")
    ] = []
    category: Annotated[list[str], _texts(100, "An item needs one, in any letter case.")] = []
    exclude: Annotated[list[str | int], _texts(1000, "Item ids to leave out.")] = []
    reasons: Annotated[bool, Meta(description="Add the events behind each item.")] | None = None
    context: Annotated[dict[str, Any], Meta(description="In a query, `context.NAME=VALUE`.")] = {}

    @property
    def field_names(self) -> list[str]:
        return field_names([self.fields] if isinstance(self.fields, str) else self.fields)

    def ask(self, surfaces: Surfaces, queue: int | None = None) -> Ask:
        excluded = map(str, self.exclude)
        return surfaces.ask(
            self.surface,
            self.k,
            self.filter,
            self.category,
            excluded,
            self.reasons,
            queue,
            self.context,
        )


class ListQuery(Query, kw_only=True):
    queue: (
        Annotated[int, Meta(ge=0, le=MAX_QUEUE_ITEMS, description="Items in a play-next queue.")]
        | None
    ) = None


class RelatedQuery(Query, kw_only=True):
    user_id: Annotated[str, Meta(description="Orders the items for this user.")] | None = None


class SupposedEvents(ListQuery, kw_only=True):
    """Events of which each needs only an `item_id`, and has the fields of the event message."""

    events: Annotated[list[dict[str, Any]], Meta(max_length=MAX_REQUEST_EVENTS)] = []
    user_id: Id | None = None


class GivenItems(Query, kw_only=True):
    item_ids: Annotated[list[Id], Meta(max_length=MAX_LIST_ITEMS)]
    user_id: Id | None = None


def checked_id(text: str | int, kind: str) -> str:
    if text == "" or str(text) != str(text).encode(errors="replace").decode():
        raise InvalidRecordError(f"a {kind} id is 1 to {MAX_ID_CHARACTERS} characters of UTF-8")
    return parse_id(text, f"the {kind} id")


def query_of[Parameters: Query](request: web.Request, kind: type[Parameters]) -> Parameters:
    """An empty value counts as none, since forms and templates send those."""
    values: dict[str, Any] = {}
    for name, value in request.query.items():
        if name.startswith(CONTEXT_PREFIX):
            values.setdefault("context", {})[name.removeprefix(CONTEXT_PREFIX)] = value
        elif name == "context":
            raise InvalidRecordError("bad parameter: give a context as context.NAME=VALUE")
        elif name in _REPEATED:
            values.setdefault(name, []).append(value)
        elif value:
            values.setdefault("user_id" if name == "user" else name, value)
    try:
        return msgspec.convert(values, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidRecordError(f"bad parameter: {error}") from None


async def body_of[Parameters: Query](request: web.Request, kind: type[Parameters]) -> Parameters:
    if request.query:
        raise InvalidRecordError("a POST takes its parameters in the body, not in the query")
    return decode(msgspec.json.Decoder(kind), await request.read())
