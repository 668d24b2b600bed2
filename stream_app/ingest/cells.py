"""Reads text whose meaning depends on the rest of its column, such as 1.500 or 01/02/2026."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache, cached_property
from typing import Any

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.fields import quoted
from schemas.limits import MAX_VALUE
from schemas.mapping.paths import NULLS, Fields
from schemas.mapping.times import COMPACT_DATE, DateOrder, evident_order
from schemas.mapping.values import DURATIONS, EXACT_FLOATS_BELOW, IDS
from stream_app.ingest.attributes import AttributeColumn, listed
from stream_app.ingest.columns import FIELDS, plain
from stream_app.ingest.numbers import is_ambiguous, plain_number, possible_marks
from stream_app.ingest.sources import Source

_NUMBERS = DURATIONS | {"value"}
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.0+)?|\d(\.\d+)?[eE]\+\d\d|\d\.\d+E\d\d?")
_SPREADSHEET_DAYS = re.compile(r"(3[6-9]|4\d|5[0-4])\d{3}(\.\d*)?$")  # the years 1998 to 2050


class Cells:
    """Each question about a column costs one more pass over the file, when it first comes up."""

    def __init__(
        self, source: Source, rows: Callable[[], Iterator[Fields]], order: DateOrder | None
    ) -> None:
        self._source, self._rows, self._order = source, rows, order
        self._holds_numbers = cache(self._are_whole_numbers)
        self._mark = cache(self._decimal_mark)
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
                    fields[name] = self._number(text, DURATIONS)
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
                fields[name] = self._attributes[name].read(text)

    def _value(self, value: Any) -> Any:
        """A rating or a price is only our guess at the value, so it spoils no row."""
        column, source = self._source.taken.get("value", ""), self._source
        is_guess = "value" not in source.columns.chosen and plain(column) in ("rating", "price")
        try:
            if type(value) is str and value not in NULLS:
                # Where the decimal mark is a comma, spreadsheets separate cells by semicolons.
                value = self._number(value, frozenset(["value"]), source.separator != ";")
            if is_guess and str(value) not in NULLS and not abs(float(str(value))) <= MAX_VALUE:
                raise ValueError(value)
        except ValueError, StreamrecError:
            if not is_guess:
                raise
            source.tally.ignore(column)
            return None
        return value

    def _id(self, name: str, text: str) -> str:
        """Returns 11 for 11.0, if the column holds only whole numbers."""
        if not _WHOLE_NUMBER.fullmatch(text) or not self._holds_numbers(name):
            return text
        number = Decimal(text)
        is_rounded = "E+" in text and int(number.as_tuple().exponent) > 0
        if is_rounded or abs(number) >= EXACT_FLOATS_BELOW or number % 1:
            raise InvalidRecordError(f"{name} has lost digits, as a float does: {quoted(text)}")
        return str(int(number))

    def _number(self, text: str, names: frozenset[str], point_is_usual: bool = False) -> str:
        """Returns the text as Python reads numbers, or unchanged if it is none."""
        if not is_ambiguous(text):
            return plain_number(text)
        if not (mark := self._mark(names) or ("." if "." in text and point_is_usual else None)):
            raise StreamrecError(
                f"{quoted(text)} could have decimals or thousands: save numbers without separators"
            )
        return plain_number(text, mark)

    def time(self, value: Any) -> Any:
        """Returns a timestamp without separators, and as text if it is a date like 20260102."""
        if type(value) is int:
            is_short = value < 10**8 or 10**13 < value < 10**14
            return str(value) if is_short and self._holds_dates() else value
        if type(value) is not str or value in NULLS:
            return value
        if not value.isdigit() and ":" not in value:
            value = plain_number(value)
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

    @cached_property
    def _attributes(self) -> dict[str, AttributeColumn]:
        columns = defaultdict[str, AttributeColumn](
            lambda: AttributeColumn(self._source.separator or "")
        )
        for row in self._rows():
            for name, text in row.items() if row.get("item_id") else ():
                if type(text) is str and name not in FIELDS["items"]:
                    columns[name].learn(text)
        return columns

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
        marks = set(map(possible_marks, self._texts(*names))) & {".", ","}
        return marks.pop() if len(marks) == 1 else None
