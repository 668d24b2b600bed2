"""The fields that few logs have, which share one JSON column so that the others pay nothing."""

from functools import lru_cache

import msgspec

from schemas.event import Event
from stream_app.store.dialects import as_json


class Details(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    name: str | None = None  # comes first, so that SQL can find a type by the start of the text
    value: float | None = None
    context: dict[str, str] | None = None
    surface: str | None = None


NO_DETAILS = Details()
decode_details = lru_cache(4096)(msgspec.json.Decoder(Details).decode)


def encode_details(event: Event) -> str | None:
    if event.name or event.context or event.surface or event.value is not None:
        return as_json(Details(event.name, event.value, event.context, event.surface))
    return None
