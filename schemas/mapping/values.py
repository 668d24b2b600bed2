"""Values as databases and data frames write them."""

from contextlib import suppress

from schemas.errors import InvalidRecordError
from schemas.fields import parse_duration, quoted
from schemas.mapping.paths import NULLS, Fields

IDS = frozenset({"user_id", "item_id", "event_id", "previous_id", "list_id", "creator"})
IN_SECONDS = {"watch_seconds": "watch_ms", "duration_seconds": "duration_ms"}
DURATIONS = frozenset({*IN_SECONDS, *IN_SECONDS.values()})
EXACT_FLOATS_BELOW = 2**53
# In free text, such as a title or a country, "None" and "NA" can mean what they say.
NEVER_FREE_TEXT = (IDS - {"creator"}) | DURATIONS | {"timestamp", "time_of_day", "value", "surface"}


def tidy(fields: Fields, never_free_text: frozenset[str] = NEVER_FREE_TEXT) -> Fields:
    """Mends the values in place. Takes out and returns the fields whose text spells null."""
    nulls = {}
    for name, value in fields.items():
        if type(value) is str:
            if value in NULLS and name in never_free_text:
                nulls[name] = value
        elif type(value) is float:
            # Data frames save a column of integers as floats once it has a gap.
            if name in IDS and value.is_integer() and abs(value) < EXACT_FLOATS_BELOW:
                fields[name] = int(value)
            elif value != value:
                fields[name] = None
        elif type(value) is bytes and b"\0" not in value:
            with suppress(UnicodeDecodeError):
                fields[name] = value.decode()
    for name in nulls:
        del fields[name]
    return nulls


def refuse_null(name: str, nulls: Fields) -> None:
    if name in nulls:
        raise InvalidRecordError(f"{name} is a spelling of null: {quoted(nulls[name])}")


def convert_seconds(fields: Fields) -> None:
    for source, target in IN_SECONDS.items():
        if fields.get(source) is not None:
            fields[target] = parse_duration(fields.pop(source), source, unit_ms=1000)
