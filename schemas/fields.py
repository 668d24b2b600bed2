"""The field types that messages share, and how each is normalised."""

import time
from datetime import UTC, datetime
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

SECONDS_BELOW = 10**11  # a smaller timestamp is in seconds, any other in milliseconds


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


def convert[Message](fields: dict[str, Any], message: type[Message]) -> Message:
    try:
        return msgspec.convert(fields, message)
    except msgspec.ValidationError as error:
        raise InvalidRecordError(str(error)) from None


def unpacked(value: Any) -> Any:
    """Returns the list or object that a text holds as JSON, or else the value itself."""
    if type(value) is str and value.startswith(("[", "{")) and len(value) <= MAX_RECORD_BYTES:
        inside = _parse_packed(value)
        return value if inside is None else inside
    return value


@lru_cache(maxsize=16)  # several paths may lead into one text
def _parse_packed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError, UnicodeError:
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
    text = parse_text(value, field)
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
        raise InvalidRecordError(f"{field} is not a number: {value!r:.60}") from None
    if not 0 <= number <= MAX_DURATION_MS:
        raise InvalidRecordError(
            f"{field} is not from 0 to {MAX_DURATION_MS // unit_ms}: {value!r:.60}"
        )
    return round(number)


def parse_timestamp(value: Number, now_ms: int) -> int:
    """Epoch milliseconds, from epoch seconds or milliseconds or from ISO 8601."""
    try:
        number = float(value)
        milliseconds = number * 1000 if number < SECONDS_BELOW else number
    except ValueError, OverflowError:
        milliseconds = _iso_milliseconds(str(value))
    return checked_time(milliseconds, now_ms, written=value)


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
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000
