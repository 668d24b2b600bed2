"""Writes the JSON Schemas in `schemas/json`: `python -m schemas.json_schemas`."""

from pathlib import Path

import msgspec

from schemas.catalogue import Attribute, GivenItemAttribute, ItemMessage, UserMessage
from schemas.dead_letter import DeadLetter
from schemas.event import EventMessage
from schemas.recommendation import Recommendation

FOLDER = Path(__file__).parent / "json"


def generate() -> dict[str, bytes]:
    """Each schema's file name and content."""
    messages = {
        "event": EventMessage,
        "item": ItemMessage,
        "user": UserMessage,
        "recommendation": Recommendation,
        "dead-letter": DeadLetter,
    }
    schemas = {name: msgspec.json.schema(message) for name, message in messages.items()}
    schemas["user"]["$defs"]["UserMessage"]["additionalProperties"] = msgspec.json.schema(Attribute)
    nested = [{"type": "object"}, {"type": "array", "contains": {"type": ["object", "array"]}}]
    schemas["item"]["$defs"]["ItemMessage"]["additionalProperties"] = {
        "anyOf": [msgspec.json.schema(GivenItemAttribute), *nested],
        "description": "An attribute. A field that holds objects or nested lists is ignored.",
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.json": msgspec.json.format(msgspec.json.encode(dialect | schema)) + b"\n"
        for name, schema in schemas.items()
    }


if __name__ == "__main__":
    for file_name, content in generate().items():
        (FOLDER / file_name).write_bytes(content)
