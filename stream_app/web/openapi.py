from importlib.metadata import version
from typing import Any

import msgspec

from schemas.catalogue import ItemMessage, UserMessage
from schemas.event import EventMessage
from schemas.limits import MAX_ID_CHARACTERS
from schemas.recommendation import Recommendation
from stream_app.web.query import GivenItems, ListQuery, RelatedQuery, SupposedEvents

_RECORDS = {"events": EventMessage, "items": ItemMessage, "users": UserMessage}
_FAILURES = {
    "400": "A parameter or a record is wrong.",
    "401": "The token is missing or wrong.",
    "503": "The server is starting or overloaded, or the database or Kafka is down.",
}


class Failure(msgspec.Struct):
    error: str


class Accepted(msgspec.Struct):
    accepted: int
    skipped: int  # by the mapping


def document(with_ingestion: bool) -> dict[str, Any]:
    messages = [Recommendation, Failure, ListQuery, RelatedQuery, SupposedEvents, GivenItems]
    messages += [Accepted, *_RECORDS.values()] if with_ingestion else []
    _, schemas = msgspec.json.schema_components(
        messages, ref_template="#/components/schemas/{name}"
    )
    for_user = _parameters("user", schemas.pop("ListQuery"))
    for_item = _parameters("item", schemas.pop("RelatedQuery"))
    paths = {
        "/recommendations/{user}": {
            "get": _operation(
                "getRecommendations", "A user's list, or trending", parameters=for_user
            )
        },
        "/items/{item}/related": {
            "get": _operation("getRelatedItems", "Items to show beside one", parameters=for_item)
        },
        "/recommendations": {
            "post": _operation(
                "recommendAfterEvents",
                "A list as if some events had just happened. Nothing is stored.",
                requestBody=_content(_reference(SupposedEvents)),
            )
        },
        "/rank": {
            "post": _operation(
                "rank",
                "Given items in a user's order",
                requestBody=_content(_reference(GivenItems)),
            )
        },
    }
    for kind, message in _RECORDS.items() if with_ingestion else ():
        one = _reference(message)
        body = _content({"anyOf": [one, {"type": "array", "items": one}]})
        summary = f"Takes {kind} with the ingestion token: all of them, or none if one is invalid"
        paths[f"/{kind}"] = {
            "post": _operation(f"post{kind.title()}", summary, "202", Accepted, requestBody=body)
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamrec", "version": version("streamrec")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"token": []}],
    }


def _reference(message: type) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{message.__name__}"}


def _content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(
    name: str, summary: str, status: str = "200", answer: type = Recommendation, **inputs: Any
) -> dict[str, Any]:
    responses = {status: {"description": "It worked.", **_content(_reference(answer))}}
    for failure, text in _FAILURES.items():
        responses[failure] = {"description": text, **_content(_reference(Failure))}
    return {"operationId": name, "summary": summary, **inputs, "responses": responses}


def _parameters(in_path: str, query: dict[str, Any]) -> list[dict[str, Any]]:
    an_id = {"type": "string", "minLength": 1, "maxLength": MAX_ID_CHARACTERS}
    parameters = [{"name": in_path, "in": "path", "required": True, "schema": an_id}]
    for name, schema in query["properties"].items():
        given = schema.get("anyOf", [schema])[0]  # an optional value is one that is left out
        description = schema.pop("description", None) or given.pop("description")
        parameters.append(
            {"name": name, "in": "query", "description": description, "schema": given}
        )
    return parameters
