"""Times as people spell them, beyond the epoch numbers and ISO 8601 of our own messages."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

from dateutil import parser

from schemas.errors import InvalidRecordError
from schemas.fields import parse_timestamp, quoted

DateOrder = Literal["dmy", "mdy"]

COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?$")
TIME_OF_DAY = re.compile(
    r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]\.?m\.?)? ?(z|utc|[+-][\d:]+)?$", re.I
)
_AS_IN_MESSAGES = re.compile(r"-?\d+(\.\d*)?$|\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[+-][\d:]+)?)?$")
_PLAIN = re.compile(r"\d{9,13}|\d{4}-\d\d-\d\d[T ][\d:.]+Z?")
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([-/.]) ?(\d\d?)\2 ?\d{2,4}(?!\d)")
_EXPONENT = re.compile(r"\d[.,]?(\d*)e\+?(\d+)$", re.IGNORECASE)
_DAY_MS = 86_400_000


def has_plain_time(fields: dict[str, Any]) -> bool:
    """Returns whether the time is a recent epoch time or ISO 8601, which need no rewriting."""
    if "time_of_day" in fields:
        return False
    if type(timestamp := fields.get("timestamp")) is str:
        return _PLAIN.fullmatch(timestamp) is not None
    return type(timestamp) is float or (type(timestamp) is int and 10**8 < timestamp < 10**13)


def read_time(fields: dict[str, Any], date_order: Callable[[str], DateOrder], now_ms: int) -> None:
    """Rewrites `timestamp`, with any `time_of_day` added, in a form that our messages allow.

    `date_order` is asked only about a date such as 01/02/2026.
    """
    if type(timestamp := fields.get("timestamp")) is str:
        fields["timestamp"] = timestamp = standard_time(timestamp, date_order)
    clock = fields.pop("time_of_day", None)
    if clock is None or not isinstance(timestamp, str | int | float):
        return
    if not TIME_OF_DAY.match(str(clock)):
        raise InvalidRecordError(f"time_of_day is not a time such as 18:30: {quoted(clock)}")
    # On the second day of 1970, so that no zone puts it before the first.
    since_midnight_ms = parse_timestamp(_parse(f"1970-01-02 {clock}", False), now_ms) - _DAY_MS
    fields["timestamp"] = (parse_timestamp(timestamp, now_ms) + since_midnight_ms) / 1000


def standard_time(text: str, date_order: Callable[[str], DateOrder]) -> str:
    text = text.removesuffix(" UTC")
    if _AS_IN_MESSAGES.match(text) and not COMPACT_DATE.match(text):
        return text
    if exponent := _EXPONENT.match(text):
        if len(exponent[1]) < min(9, int(exponent[2][:4])):
            raise InvalidRecordError(
                f"timestamp has lost digits, as in a spreadsheet: {quoted(text)}"
            )
        return text
    parts = _DAY_AND_MONTH.search(text)
    if not parts or parts[1] == parts[3]:
        return _parse(text, day_first=False)
    order = date_order(text)
    if int(parts[3 if order == "dmy" else 1]) > 12:
        raise InvalidRecordError(f"timestamp is not in the order {order}: {quoted(text)}")
    return _parse(text, day_first=order == "dmy")


def evident_order(text: str) -> DateOrder | None:
    """Returns the order of day and month, if one of them is over 12."""
    parts = _DAY_AND_MONTH.search(text)
    if not parts or (int(parts[1]) > 12) == (int(parts[3]) > 12):
        return None
    return "dmy" if int(parts[1]) > 12 else "mdy"


def _parse(text: str, day_first: bool) -> str:
    return _parse_short(text[:100], day_first)


@lru_cache(maxsize=4096)
def _parse_short(text: str, day_first: bool) -> str:
    # What the text leaves out comes from the default, so two defaults expose a partial date.
    defaults = (datetime(2000, 1, 1), datetime(2004, 3, 3))
    try:
        first, second = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone)
            for default in defaults
        )
        if first != second:
            raise InvalidRecordError(f"timestamp lacks the day, month or year: {quoted(text)}")
        return first.replace(tzinfo=first.tzinfo or UTC).isoformat()
    except ValueError, ArithmeticError:
        raise InvalidRecordError(
            f"timestamp is not a date with a clear zone: {quoted(text)}"
        ) from None


def _zone(name: str | None, offset_seconds: int | None) -> int | None:
    """Refuses an abbreviation such as CST, which stands for several zones."""
    if name and offset_seconds is None:
        raise ValueError(name)
    return offset_seconds
