"""The field types that messages share, and how each is normalised."""

import ast
import json
import re
import time
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any

import msgspec

from schemas.errors import InvalidRecordError
from schemas.limits import (
    MAX_DURATION_MS,
    MAX_FUTURE_MS,
    MAX_ID_CHARACTERS,
    MAX_RECORD_BYTES,
    MAX_TEXT_CHARACTERS,
)

Id = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_CHARACTERS)] | int
Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_CHARACTERS)]
Number = int | float | str

# A timestamp's size tells its unit: each limit is the year 5138 in one unit and 1973 in the next.
SECONDS_BELOW, _MILLISECONDS_BELOW, _MICROSECONDS_BELOW = 10**11, 10**14, 10**17

_EPOCH = datetime(1970, 1, 1)  # a time without a zone is in UTC
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_CLOCK = re.compile(r"(?:(\d{1,4}) days?,? )?(?:(\d{1,4}):)?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)")
_BETWEEN_NUMPY_TEXTS = re.compile(r"""(?<=[^\s,:\[]['"])\s+(?=['"])""")


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


def check_size(payload: bytes) -> None:
    if len(payload) > MAX_RECORD_BYTES:
        raise InvalidRecordError(f"the record is over the limit of {MAX_RECORD_BYTES} bytes")


def decode[Message](decoder: msgspec.json.Decoder[Message], payload: bytes | None) -> Message:
    if not payload:
        raise InvalidRecordError("the record is empty")
    check_size(payload)
    try:
        return decoder.decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRecordError(str(error)) from None
    except RecursionError:
        raise InvalidRecordError("the record is nested too deeply") from None


def decode_object(payload: bytes | None) -> dict[str, Any]:
    """Decodes a JSON object. `NaN`, which Python writes for a data frame's gap, is null."""
    try:
        return decode(_OBJECT, payload)
    except InvalidRecordError:
        if payload and b"NaN" in payload and len(payload) <= MAX_RECORD_BYTES:
            with suppress(ValueError, RecursionError):
                record = json.loads(payload, parse_constant={"NaN": None}.get)
                return decode(_OBJECT, json.dumps(record, ensure_ascii=False).encode())
        raise


def convert[Message](fields: dict[str, Any], message: type[Message]) -> Message:
    try:
        return msgspec.convert(fields, message)
    except msgspec.ValidationError as error:
        raise InvalidRecordError(str(error)) from None


def unpacked(value: Any) -> Any:
    """Returns the list or object that a text holds as JSON or as Python prints it, if any."""
    if type(value) is str and value.startswith(("[", "{")) and len(value) <= MAX_RECORD_BYTES:
        inside = _parse_packed(value)
        return value if inside is None else inside
    return value


@lru_cache(maxsize=16)  # several paths may lead into one text
def _parse_packed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError):
        # NumPy prints no commas, and Python would join such neighbours into one text.
        printed = ast.literal_eval(_BETWEEN_NUMPY_TEXTS.sub(",", text))
        if isinstance(printed, list | dict):
            return msgspec.json.decode(msgspec.json.encode(printed, order="deterministic"))
    return None


def quoted(name: object) -> str:
    """Returns a name from a record in a form that is short, and safe to store and print."""
    return f"{name!r:.60}"


def parse_text(value: object, field: str) -> str:
    text = str(value)
    if "\0" in text:
        raise InvalidRecordError(f"{field} contains a NUL character")
    return text


def parse_id(value: str | int, field: str) -> str:
    text = str(value)
    if "\0" in text:
        raise InvalidRecordError(f"{field} contains a NUL character")
    if len(text) > MAX_ID_CHARACTERS:
        raise InvalidRecordError(f"{field} is over {MAX_ID_CHARACTERS} characters")
    return text


def parse_key(key: bytes) -> str:
    try:
        return parse_id(key.decode(), "the key")
    except UnicodeDecodeError as error:
        raise InvalidRecordError(f"the key is not text: {error}") from None


def parse_duration(value: Number | None, field: str, unit_ms: int = 1) -> int | None:
    if value is None:
        return None
    try:
        number = float(value) * unit_ms
    except TypeError, ValueError, OverflowError:
        number = _spelled_milliseconds(str(value), field)
    if not 0 <= number <= MAX_DURATION_MS:
        raise InvalidRecordError(
            f"{field} is not from 0 to {MAX_DURATION_MS // unit_ms}: {value!r:.60}"
        )
    return round(number)


def _spelled_milliseconds(text: str, field: str) -> float:
    """Reads a duration such as `1:02:03`, `2:03`, `0 days 01:02:03` or ISO 8601's `PT2M3S`."""
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(n.replace(",", ".")) for n in clock.groups("0"))
        return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000
    try:
        return msgspec.convert(text, timedelta).total_seconds() * 1000
    except msgspec.ValidationError:
        raise InvalidRecordError(f"{field} is not a number or H:MM:SS: {quoted(text)}") from None


def parse_timestamp(value: Number, now_ms: int) -> int:
    """Returns epoch milliseconds, from ISO 8601 or an epoch time in seconds to nanoseconds."""
    if type(value) is int and SECONDS_BELOW <= value <= now_ms:
        return value
    try:
        number = None if type(value) is str and ":" in value else float(value)
    except ValueError, OverflowError:
        number = None
    if number is None:
        return checked_time(_iso_milliseconds(str(value)), now_ms, written=value)
    if number < SECONDS_BELOW:
        number *= 1000
    elif number >= _MILLISECONDS_BELOW:
        number /= 1000 if number < _MICROSECONDS_BELOW else 1_000_000
    return checked_time(number, now_ms, written=value)


def checked_time(milliseconds: float, now_ms: int, written: object) -> int:
    if milliseconds > now_ms + MAX_FUTURE_MS:
        raise InvalidRecordError(f"timestamp is more than a day in the future: {written!r:.60}")
    if not milliseconds >= 0:
        raise InvalidRecordError(f"timestamp is not a time since 1970: {written!r:.60}")
    return round(milliseconds)


def _iso_milliseconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise InvalidRecordError(
            f"timestamp is neither epoch time nor ISO 8601: {text!r:.60}"
        ) from None
    return (moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()) * 1000
