from importlib.metadata import version
from typing import Any

import msgspec

from schemas.limits import MAX_ID_CHARACTERS
from schemas.recommendation import Recommendation
from stream_app.web.query import Query


class Failure(msgspec.Struct):
    error: str


def document() -> dict[str, Any]:
    (answer, failure, _), schemas = msgspec.json.schema_components(
        [Recommendation, Failure, Query], ref_template="#/components/schemas/{name}"
    )
    user = {"type": "string", "minLength": 1, "maxLength": MAX_ID_CHARACTERS}
    parameters = [{"name": "user", "in": "path", "required": True, "schema": user}]
    for name, schema in schemas.pop("Query")["properties"].items():
        given = schema.get("anyOf", [schema])[0]  # an optional value is one that is left out
        parameters.append(
            {"name": name, "in": "query", "description": given.pop("description"), "schema": given}
        )
    responses = {
        "200": ("The user's list. An unknown user gets trending.", answer),
        "400": ("A parameter is wrong.", failure),
        "401": ("The token is missing or wrong.", failure),
        "503": ("The server is starting or overloaded, or the database is down.", failure),
    }
    operation = {
        "operationId": "getRecommendations",
        "summary": "What the worker would publish for a user now",
        "parameters": parameters,
        "responses": {
            status: {"description": text, "content": {"application/json": {"schema": schema}}}
            for status, (text, schema) in responses.items()
        },
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamrec", "version": version("streamrec")},
        "paths": {"/recommendations/{user}": {"get": operation}},
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"token": []}],
    }
