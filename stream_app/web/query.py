"""The parameters of a request for a list. The OpenAPI document is made from them."""

from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta

from engine.rules.policy import Ask
from schemas.errors import InvalidRecordError
from schemas.fields import parse_id
from schemas.limits import MAX_ID_CHARACTERS, MAX_LIST_ITEMS, MAX_QUEUE_ITEMS

_REPEATED = ("category", "exclude")


class Query(msgspec.Struct, forbid_unknown_fields=True):
    k: Annotated[int, Meta(ge=1, le=MAX_LIST_ITEMS, description="Items in the list.")] | None = None
    category: Annotated[
        list[str],
        Meta(max_length=100, description="An item needs one of these, in any letter case."),
    ] = []
    exclude: Annotated[list[str], Meta(max_length=1000, description="Item ids to leave out.")] = []
    reasons: Annotated[bool, Meta(description="Add the events behind each item.")] | None = None
    queue: (
        Annotated[int, Meta(ge=0, le=MAX_QUEUE_ITEMS, description="Items in a play-next queue.")]
        | None
    ) = None


def user_of(request: web.Request) -> str:
    user_id = request.match_info.get("user") or request.query.get("user", "")
    if not user_id or user_id != user_id.encode(errors="replace").decode():
        raise InvalidRecordError(f"a user id is 1 to {MAX_ID_CHARACTERS} characters of UTF-8")
    return parse_id(user_id, "the user id")


def ask_of(request: web.Request, usual: Ask) -> Ask:
    given = request.query
    if not given:
        return usual
    values = {name: given.getall(name) if name in _REPEATED else given[name] for name in given}
    try:
        query = msgspec.convert(values, Query, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidRecordError(f"bad parameter: {error}") from None
    return usual.refined(query.k, query.category, query.exclude, query.reasons, query.queue)
