"""Splits separated text into cells, and finds its separator and its header."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median_high

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.limits import MAX_RECORD_BYTES
from stream_app.ingest.columns import Columns

Record = tuple[int, list[str] | InvalidRecordError]  # its first line, and its cells

_SEPARATORS = ("\t", ",", ";", "|", "::")
_BLANK = " \r\n\t,;|"
_OFTEN_UNQUOTED = ("\t", "|")  # many programs write these without any quoting
_SEPARATORS_IN_CELLS = 100  # of one record; this bounds how far an open quote is followed
_MARKDOWN = re.compile(r"\s*(```|~~~)[\w\s]*$|[\s|:+]*---[\s|:+-]*$")  # a fence or a table's rule

_TOTAL = re.compile(
    r"(?i)((grand|sub)[ -]?)?(totals?|sum|summe|gesamt)\b[^a-z]*(\d \w+\)?)?|\(\d+ rows?\)"
)


class EmptyFileError(StreamrecError):
    """A file without a row, which is no fault in one part of a folder."""


def split_records(
    lines: Iterator[str], separator: str, width: int, number: int = 0
) -> Iterator[Record]:
    """Yields the records that follow line `number`. A whole one has `width` cells."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    waiting, taken = deque[str](), list[str]()
    size = separators = 0

    def take() -> str:
        nonlocal size, separators
        taken.append(line := waiting.popleft() if waiting else next(lines, ""))
        size, separators = size + len(line), separators + line.count(separator)
        is_astray = separator in _OFTEN_UNQUOTED and separators > width + _SEPARATORS_IN_CELLS
        if not line or size > MAX_RECORD_BYTES or (is_astray and len(taken) > 1):
            raise csv.Error(f"it is not closed within {MAX_RECORD_BYTES} characters")
        return line

    quoted = csv.reader(
        iter(take, None), delimiter=separator[0], skipinitialspace=True, strict=True
    )
    plain = None if separator == " " else separator
    while line := waiting.popleft() if waiting else next(lines, ""):
        number += 1
        if '"' in line and separator != "::":
            waiting.appendleft(line)
            taken.clear()
            size = separators = 0
            try:
                cells = next(quoted)
                if separator not in _OFTEN_UNQUOTED or not _swallows(
                    taken, cells, separator, width
                ):
                    yield number, cells
                    number += len(taken) - 1
                    continue
            except csv.Error as error:
                if separator not in _OFTEN_UNQUOTED:
                    if any(taken[1:]) or (size > MAX_RECORD_BYTES and line.count('"') % 2):
                        raise StreamrecError(f"line {number} opens a quote, and {error}") from None
                    yield number, InvalidRecordError(f"badly quoted or too long: {error}")
                    continue
            waiting.extendleft(reversed(taken[1:]))  # the quote was only a character
        if len(line) > MAX_RECORD_BYTES:
            yield number, InvalidRecordError(f"the row is over {MAX_RECORD_BYTES} characters")
        elif line[0] not in "`~|-+ " or not _MARKDOWN.match(line):
            yield number, line.split(plain)


def _swallows(lines: Sequence[str], cells: list[str], separator: str, width: int) -> bool:
    """Returns whether quotes enclose what reads better as other cells or as other rows."""
    counts = [line.count(separator) + 1 for line in lines if line.strip()]
    if len(counts) == 1:
        return len(cells) < counts[0] == width
    # Rows may lack their last cells, but two lines that add up to one whole row are just that.
    is_one_row = len(counts) == 2 and len(cells) == width
    are_rows = not is_one_row and all(separator in line.strip() for line in lines if line.strip())
    has_whole_rows = sum(count >= width for count in counts) > 1
    return any(separator in cell for cell in cells) and (are_rows or has_whole_rows)


def is_total(cells: list[str], id_place: int) -> bool:
    """Returns whether a word like "Total" stands for the row's id, beside no other word."""
    label = cells[id_place] or next(filter(None, cells))
    return bool(_TOTAL.fullmatch(label)) and not any(
        cell[:1].isalpha() for cell in cells if cell != label
    )


def layout(head: list[str], columns: Columns) -> tuple[str, int, list[str]]:
    """Returns the separator, the header's line (0 for none), and the columns' names."""
    tables = {each: _table(head, each) for each in _SEPARATORS}
    if not (filled := [line for line, text in enumerate(head, 1) if text.strip(_BLANK)]):
        raise EmptyFileError("it is empty")
    if "\0" in head[filled[0] - 1]:
        raise StreamrecError("it is binary, or text that needs --encoding utf-16")

    def fit(separator: str) -> tuple[bool, int]:
        widths = [len(cells) for cells in tables[separator].values()] or [0]
        return len(set(widths)) == 1 and widths[0] > 1, median_high(widths)

    best = max(tables, key=fit)
    has_one_column = fit(best)[1] == 1
    if has_one_column:
        tables[" "] = _table(head, " ")
        best = " " if max(columns.numbered.values(), default=0) else best
    for number in tables[best] if columns.header is not False else ():
        rows = {each: tables[each].get(number, []) for each in (best, *tables)}
        headers = [each for each, cells in rows.items() if columns.are_named_in(cells)]
        separator = max(headers, key=lambda each: len(rows[each]), default=None)
        # A title such as "Items" above a table is no header.
        if separator and (len(rows[separator]) > 1 or has_one_column):
            return separator, number, rows[separator]
        if columns.are_all_numbered and len(rows[best]) > max(columns.numbered.values()):
            later = [cells for line, cells in tables[best].items() if line > number]
            if columns.is_header(rows[best], later):
                return best, number, rows[best]
            break
    if not columns.numbered:
        number = filled[0]
        example = " ".join(f"--column {name}={n}" for n, name in enumerate(columns.required, 1))
        raise StreamrecError(
            f"no header names {' and '.join(columns.required)} (line {number} is "
            f"{head[number - 1].strip()!r:.80}): give each column's name or number, as in {example}"
        )
    return best, 0, [""] * max(map(len, tables[best].values()), default=1)


def _table(head: list[str], separator: str) -> dict[int, list[str]]:
    """Returns the cells of the filled rows by line, and none for a row that cannot be split."""
    table: dict[int, list[str]] = {}
    width = 1 + median_high([line.count(separator) for line in head if '"' not in line] or [0])
    with suppress(StreamrecError):
        for line, cells in split_records(iter(head), separator, width):
            if not isinstance(cells, list):
                table[line] = []
            elif "".join(cells).strip(_BLANK):
                table[line] = [cell.strip() for cell in cells]
    return table
