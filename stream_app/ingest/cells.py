"""Reads text whose meaning depends on the rest of its column, such as 1.500 or 01/02/2026."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache, cached_property
from typing import Any

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.fields import quoted, unpacked
from schemas.limits import MAX_VALUE
from schemas.mapping.paths import NULLS, Fields
from schemas.mapping.times import COMPACT_DATE, DateOrder, evident_order
from schemas.mapping.values import DURATIONS, EXACT_FLOATS_BELOW, IDS
from stream_app.ingest.columns import FIELDS, plain
from stream_app.ingest.sources import Source

_GROUPING = re.compile(r"(?<=\d)[ '\u00a0\u202f](?=\d{3})|\s?[$€£¥]\s?")
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}$")
_WITH_POINT = re.compile(r"-?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?([eE][+-]?\d\d?)?$")
_WITH_COMMA = re.compile(r"-?(\d{1,3}(\.\d{3})+|\d+)(,\d+)?([eE][+-]?\d\d?)?$")
_NO_VALUE = NULLS | {"inf", "-inf", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"}
_NUMBERS = DURATIONS | {"value"}
_NUMBER_KINDS = {
    "whole",
    ".",
    ",",
    "1.500",
    "1,500",
}  # a decimal mark, or one of two ambiguous forms
_NO_QUANTITY = re.compile(r"0\d|\d{19}|\d+[eE]\d")  # a postcode, say, or an id
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.0+)?|\d(\.\d+)?[eE]\+\d\d|\d\.\d+E\d\d?")
_SPREADSHEET_DAYS = re.compile(r"(3[6-9]|4\d|5[0-4])\d{3}(\.\d*)?$")  # the years 1998 to 2050


class Cells:
    """Each question about a column costs one more pass over the file, when it first comes up."""

    def __init__(
        self, source: Source, rows: Callable[[], Iterator[Fields]], order: DateOrder | None
    ) -> None:
        self._source, self._rows, self._order = source, rows, order
        self._holds_numbers, self._mark = cache(self._are_whole_numbers), cache(self._decimal_mark)
        self._holds_days = cache(self._are_spreadsheet_days)
        self._holds_dates = cache(self._are_compact_dates)

    def read(self, fields: Fields) -> Fields:
        """Gives a row's ids, numbers and lists their types, in place."""
        source = self._source
        for name in self._ids if source.separator else ():
            if type(text := fields.get(name)) is str and ("." in text or "+" in text):
                fields[name] = self._id(name, text)
        if not _NUMBERS.isdisjoint(fields):
            for name in DURATIONS:
                text = fields.get(name)
                if type(text) is str and not text.isdigit() and name in FIELDS[source.columns.kind]:
                    fields[name] = self._number(text, DURATIONS, None)
            if fields.get("value") is not None and source.columns.kind == "events":
                fields["value"] = self._value(fields["value"])
        if source.columns.kind == "items":
            self._read_item(fields)
        return fields

    @cached_property
    def _ids(self) -> frozenset[str]:
        """The ids that a row can have."""
        paths, taken = self._source.columns.paths, self._source.taken
        return IDS if paths.names_read else IDS & {*taken, *paths.constants}

    def _read_item(self, fields: Fields) -> None:
        for name, text in fields.items():
            if type(text) is not str:
                continue
            if name == "categories":
                is_recbole = self._source.taken.get(name, "").endswith(":token_seq")
                fields[name] = listed(text, " " if is_recbole else "[|,;]")
            elif name == "embedding":
                with suppress(ValueError):
                    fields[name] = [float(each) for each in re.findall(r"[^\s,;|\[\]{}]+", text)]
            elif name not in FIELDS["items"] and self._source.separator and fields.get("item_id"):
                fields[name] = self._attribute(name, text)

    def _value(self, value: Any) -> Any:
        """A rating or a price is only our guess at the value, so it spoils no row."""
        column, source = self._source.taken.get("value", ""), self._source
        is_guess = "value" not in source.columns.chosen and plain(column) in ("rating", "price")
        try:
            if type(value) is str and value not in NULLS:
                value = self._number(value, frozenset(["value"]), self._usual_mark)
            if is_guess and str(value) not in NULLS and not abs(float(str(value))) <= MAX_VALUE:
                raise ValueError(value)
        except ValueError, StreamrecError:
            if not is_guess:
                raise
            source.tally.ignore(column)
            return None
        return value

    @property
    def _usual_mark(self) -> str | None:
        """Where the decimal mark is a comma, spreadsheets separate cells by semicolons."""
        return None if self._source.separator == ";" else "."

    def _id(self, name: str, text: str) -> str:
        """Returns 11 for 11.0, if the column holds only whole numbers."""
        if not _WHOLE_NUMBER.fullmatch(text) or not self._holds_numbers(name):
            return text
        number = Decimal(text)
        is_rounded = "E+" in text and int(number.as_tuple().exponent) > 0
        if is_rounded or abs(number) >= EXACT_FLOATS_BELOW or number % 1:
            raise InvalidRecordError(f"{name} has lost digits, as a float does: {quoted(text)}")
        return str(int(number))

    def _number(self, text: str, names: frozenset[str], usual_mark: str | None) -> str:
        """Returns the text as Python reads numbers, or unchanged if it is none."""
        if not _AMBIGUOUS.match(joined := _GROUPING.sub("", text)):
            return _plain_number(joined, _mark_in(joined)) or text
        mark = self._mark(names)
        if not (mark := mark or (usual_mark if usual_mark and usual_mark in text else None)):
            raise StreamrecError(
                f"{quoted(text)} could have decimals or thousands: save numbers without separators"
            )
        return _plain_number(joined, mark)

    def time(self, value: Any) -> Any:
        if type(value) is int:
            is_short = value < 10**8 or 10**13 < value < 10**14
            return str(value) if is_short and self._holds_dates() else value
        if type(value) is not str or value in NULLS:
            return value
        if not value.isdigit() and ":" not in value:
            value = _plain_number(joined := _GROUPING.sub("", value), _mark_in(joined)) or value
        if value[5:6] in ".," and _SPREADSHEET_DAYS.match(value) and self._holds_days():
            raise StreamrecError(  # as epoch seconds, they would all be on the first day of 1970
                f"{quoted(value)} looks like a spreadsheet's day number: "
                "format the column as a date and save the file again"
            )
        return value

    def date_order(self, text: str) -> DateOrder:
        if self._order is None:
            orders = set(filter(None, map(evident_order, self._texts("timestamp"))))
            if len(orders) != 1:
                raise StreamrecError(
                    f"the dates do not show whether {quoted(text)} has the day or the month "
                    "first: pass --date-order dmy or --date-order mdy"
                )
            self._order = orders.pop()
        return self._order

    def _attribute(self, name: str, text: str) -> Any:
        """Returns a cell with the type that JSON or Parquet would give its column."""
        kinds = self._kinds.get(name, set())
        if text in _NO_VALUE and not kinds & {"text", "list"}:
            return None
        if kinds == {"truth"}:
            return text.lower() == "true"
        usual_mark = None if "1,500" in kinds else self._usual_mark
        mark = "".join(kinds & {".", ","}) or usual_mark
        if kinds == {"whole"} or (kinds and kinds <= _NUMBER_KINDS and mark in (".", ",")):
            number = _plain_number(_GROUPING.sub("", text), mark)
            return int(number) if number.lstrip("-").isdigit() else float(number)
        if "list" in kinds or kinds == {"bracketed"}:
            return listed(text, r"\|")
        return text

    @cached_property
    def _kinds(self) -> dict[str, set[str]]:
        """What the cells of each column look like."""
        kinds: dict[str, set[str]] = {}
        for row in self._rows():
            for name, text in row.items() if row.get("item_id") else ():
                if isinstance(text, str) and text not in _NO_VALUE:
                    kinds.setdefault(name, set()).add(_kind(text))
        return kinds

    def _texts(self, *names: str) -> Iterator[str]:
        values = (row.get(name) for row in self._rows() for name in names)
        return (str(each) for each in values if each is not None and str(each) not in NULLS)

    def _are_whole_numbers(self, name: str) -> bool:
        return all(map(_WHOLE_NUMBER.fullmatch, self._texts(name)))

    def _are_compact_dates(self) -> bool:
        return all(map(COMPACT_DATE.match, self._texts("timestamp")))

    def _are_spreadsheet_days(self) -> bool:
        return all(
            _SPREADSHEET_DAYS.match(own.replace(",", ".")) for own in self._texts("timestamp")
        )

    def _decimal_mark(self, names: frozenset[str]) -> str | None:
        marks = {_mark_in(_GROUPING.sub("", text)) for text in self._texts(*names)} - {None}
        return marks.pop() if len(marks) == 1 else None


def listed(text: str, separators: str) -> Any:
    """Reads a list as JSON, Python, Spark or PostgreSQL write it, or with only separators."""
    is_bracketed = text[:1] + text[-1:] in ("[]", "{}")
    if text != "{}" and (inside := unpacked(text)) is not text:
        return inside
    parts = (
        next(csv.reader([" ".join(text[1:-1].split())], skipinitialspace=True), [])
        if is_bracketed
        else re.split(separators, text)
    )
    return [part.strip() for part in parts if part.strip()]


def _kind(text: str) -> str:
    joined = _GROUPING.sub("", text)
    if _plain_number(joined, _mark_in(joined) or ".") and not _NO_QUANTITY.match(joined):
        return f"1{joined[-4]}500" if _AMBIGUOUS.match(joined) else _mark_in(joined) or "whole"
    if text[:1] + text[-1:] in ("[]", "{}"):
        return "bracketed"
    if re.fullmatch(r"[^|]{0,50}\S(\|\S[^|]{0,50})+", text):
        return "list"
    return "truth" if text.lower() in ("true", "false") else "text"


def _mark_in(text: str) -> str | None:
    """Returns the decimal mark, or None where the text fits both conventions or neither."""
    point, comma = bool(_WITH_POINT.match(text)), bool(_WITH_COMMA.match(text))
    return None if point == comma else "." if point else ","


def _plain_number(text: str, mark: str | None) -> str:
    """Returns the number as Python reads it, or an empty text."""
    if mark == ",":
        return text.replace(".", "").replace(",", ".") if _WITH_COMMA.match(text) else ""
    return text.replace(",", "") if _WITH_POINT.match(text) else ""
