"""Times as files spell them, beyond the epoch numbers and ISO 8601 of the wire."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

from dateutil import parser

from schemas.errors import InvalidRecordError, StreamrecError
from stream_app.ingest.numbers import unambiguous_number

DateOrder = Literal["dmy", "mdy"]

_AS_ON_THE_WIRE = re.compile(r"-?\d+(\.\d*)?$|\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[+-][\d:]+)?)?$")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?$")
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([-/.]) ?(\d\d?)\2 ?\d{2,4}(?!\d)")
_EXPONENT = re.compile(r"\d[.,]?(\d*)e\+?(\d+)$", re.IGNORECASE)
_SPREADSHEET_DAYS = re.compile(r"(3[6-9]|4\d|5[0-4])\d{3}(\.\d*)?$")  # the years 1998 to 2050


class DateReader:
    def __init__(self, order: DateOrder | None, all_values: Callable[[], Iterable[object]]) -> None:
        """Without an `order`, the file's other dates settle what 01/02/2026 means."""
        self._order, self._all_values = order, all_values
        self._days_ruled_out = False

    def read(self, text: str, line: int) -> str:
        text = text if text.isdigit() else unambiguous_number(text)
        if not self._days_ruled_out:
            self._refuse_spreadsheet_days(text, line)
        if _AS_ON_THE_WIRE.match(text) and not _COMPACT_DATE.match(text):
            return text
        if exponent := _EXPONENT.match(text):
            if len(exponent[1]) < min(9, int(exponent[2])):
                raise InvalidRecordError(
                    f"timestamp has lost digits, as in a spreadsheet: {text!r:.60}"
                )
            return text
        parts = _DAY_AND_MONTH.search(text)
        if parts and parts[1] != parts[3] and self._order is None:
            self._order = self._order_in_file(text, line)
        if parts and int(parts[3 if self._order == "dmy" else 1]) > 12:
            raise InvalidRecordError(f"timestamp is not in the order {self._order}: {text!r:.60}")
        return _parse(text, day_first=bool(parts) and self._order == "dmy")

    def _refuse_spreadsheet_days(self, text: str, line: int) -> None:
        """Read as epoch seconds, they would all fall on the first day of 1970."""
        texts = (unambiguous_number(each) for each in self._all_values() if isinstance(each, str))
        if _SPREADSHEET_DAYS.match(text) and all(map(_SPREADSHEET_DAYS.match, texts)):
            raise StreamrecError(
                f"line {line}: {text!r} looks like a spreadsheet's day number: "
                "format the column as a date and save the file again"
            )
        self._days_ruled_out = True

    def _order_in_file(self, text: str, line: int) -> DateOrder:
        orders: set[DateOrder] = set()
        for value in self._all_values():
            if isinstance(value, str) and (parts := _DAY_AND_MONTH.search(value)):
                if int(parts[1]) > 12:
                    orders.add("dmy")
                if int(parts[3]) > 12:
                    orders.add("mdy")
        if len(orders) != 1:
            raise StreamrecError(
                f"line {line}: the dates do not show whether {text!r:.60} has the day or the "
                "month first: pass --date-order dmy or --date-order mdy"
            )
        return orders.pop()


@lru_cache(maxsize=4096)
def _parse(text: str, day_first: bool) -> str:
    # What the text leaves out comes from the default, so two defaults expose a partial date.
    defaults = (datetime(2000, 1, 1), datetime(2004, 3, 3))
    try:
        first, second = (
            parser.parse(text[:100], default=default, dayfirst=day_first, tzinfos=_zone)
            for default in defaults
        )
    except ValueError, OverflowError:
        raise InvalidRecordError(
            f"timestamp is not a date with a clear zone: {text!r:.60}"
        ) from None
    if first != second:
        raise InvalidRecordError(f"timestamp lacks the day, month or year: {text!r:.60}")
    return first.replace(tzinfo=first.tzinfo or UTC).isoformat()


def _zone(name: str | None, offset_seconds: int | None) -> int | None:
    """An abbreviation such as CST stands for several zones."""
    if name and offset_seconds is None:
        raise ValueError(name)
    return offset_seconds
