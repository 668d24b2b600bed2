"""Separated text, JSON and Parquet, each as a stream of rows with our field names."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.fields import decode_object
from schemas.limits import MAX_RECORD_BYTES
from schemas.mapping import SkippedError
from schemas.mapping.paths import Fields
from stream_app.ingest.columns import FIELDS, Columns
from stream_app.ingest.delimited import layout, split_records
from stream_app.ingest.files import File
from stream_app.ingest.tally import Tally

Row = tuple[int, Fields | InvalidRecordError | SkippedError]  # with its line, or its number
Layout = tuple[dict[str, int], Fields, list[tuple[int, str]]]
"""The fields' places, the fields from the path's partitions, and the columns that are unread."""

_FIRST_ROWS = 50  # where the header must be, and which show what the columns hold
_PARQUET_ROWS_AT_ONCE = 50_000
_JSON = re.compile(r'\s*(```\w*\s*)?(\[\s*)?\{\s*"')
_JSON_OVER_LINES = re.compile(r'\s*(```|\[|\{\s*?\n|.*?\}\{")')
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]]|```\w*)*+")
_TOTAL = re.compile(
    r"(?i)((grand|sub)[ -]?)?(totals?|sum|summe|gesamt)\b[^a-z]*(\d \w+\)?)?|\(\d+ rows?\)"
)
_REQUIRED_IDS = ("user_id", "item_id")
_NULL_CELLS = frozenset({"", "\\N", "NULL", "null", "NaN", "<NA>", "#N/A"})  # even in free text


class Source:
    """One pass over a file."""

    def __init__(self, file: File, columns: Columns, encoding: str, tally: Tally) -> None:
        self._file, self._encoding, self.tally = file, encoding, tally
        keys, values = list(file.partitions), list(file.partitions.values())
        in_path = columns.locate(keys, lambda at: [values[at]]).items()
        self._in_path = {name: keys[at] for name, at in in_path if name not in columns.numbered}
        self.columns = replace(columns, paths=columns.paths.overridden((), self._in_path))
        self.separator: str | None = None  # of a text file, whose every cell is text
        self.taken: dict[str, str] = {}  # each field's column, or in JSON its latest key
        self.is_table = True  # whether every row has the same columns
        self.done: Callable[[int], float] = lambda _: 0  # the share that is read, at a row

    def rows(self) -> Iterator[Row]:
        with self._file.open() as (content, suffix, done):
            try:
                is_parquet = content.read(4) == b"PAR1" or suffix in (".parquet", ".pq")
                content.seek(0)
                if is_parquet:
                    with self._file.on_disk(content) as path:
                        yield from self._parquet(path)
                    return
                text, self.done = (
                    io.TextIOWrapper(content, self._encoding, newline=""),
                    lambda _: done(),
                )
                start = text.read(MAX_RECORD_BYTES // 16)
                text.seek(0)
                self.is_table = not (suffix in (".jsonl", ".ndjson", ".json") or _JSON.match(start))
                if self.is_table:
                    yield from self._delimited(_bounded_lines(text))
                elif _JSON_OVER_LINES.match(start):
                    yield from self._json(_json_values(text))
                else:
                    yield from self._json(enumerate(_bounded_lines(text), 1))
            except UnicodeError as error:
                raise StreamrecError(
                    f"it is not {self._encoding.removesuffix('-sig')} text ({error}): "
                    "name its encoding, as in --encoding cp1252 or --encoding utf-16"
                ) from None
            except pl.exceptions.PolarsError as error:
                raise StreamrecError(f"it cannot be read as Parquet: {error}") from None

    def _locate(self, names: Sequence[str], sample: Callable[[int], Sequence[Any]]) -> Layout:
        shown = [name or f"column {place + 1}" for place, name in enumerate(names)]
        places = self.columns.locate(names, sample)
        in_path = {field: key for field, key in self._in_path.items() if field not in places}
        self.taken = self.columns.sources(
            in_path | {field: shown[at] for field, at in places.items()}
        )
        self.tally.columns |= self.taken
        unread = [(at, name) for at, name in enumerate(shown) if at not in places.values()]
        if self.is_table:
            self.columns.check(self.taken, shown)
        return places, {field: self._file.partitions[key] for field, key in in_path.items()}, unread

    def _parquet(self, path: Path) -> Iterator[Row]:
        frame = pl.scan_parquet(path, glob=False)
        schema, count = frame.collect_schema(), frame.select(pl.len()).collect().item()

        def column(at: int, is_attribute: bool = False) -> pl.Expr:
            return _as_json_value(pl.nth(at), schema.dtypes()[at], is_attribute)

        head = frame.head(_FIRST_ROWS).collect()
        places, fixed, unread = self._locate(
            schema.names(), lambda at: head.select(column(at)).to_series().to_list()
        )
        for filled in frame.select(pl.nth(at).count() for at, _ in unread).collect(
            engine="streaming"
        ):
            self.tally.ignore(filled.name, filled.item())
        is_item = self.columns.kind == "items"
        frame = frame.select(
            *(
                column(at, is_item and name not in FIELDS["items"]).alias(name)
                for name, at in places.items()
            ),
            **{name: pl.lit(value) for name, value in fixed.items()},
        )
        self.done = lambda row: row / max(1, count)
        pieces = frame.collect_batches(chunk_size=_PARQUET_ROWS_AT_ONCE)
        return enumerate(chain.from_iterable(piece.iter_rows(named=True) for piece in pieces), 1)

    def _json(self, texts: Iterator[tuple[int, str]]) -> Iterator[Row]:
        records = (_decoded(line, text) for line, text in texts if not text.isspace())
        head = list(islice(records, _FIRST_ROWS))

        @lru_cache(maxsize=256)
        def locate(keys: tuple[str, ...]) -> tuple[Layout, dict[str, str]]:
            rows = (row for _, row in (*head, (line, record)) if isinstance(row, dict))
            alike = [row for row in rows if tuple(row) == keys]
            return self._locate(keys, lambda at: [row[keys[at]] for row in alike]), self.taken

        for line, record in chain(head, records):
            if isinstance(record, dict):
                (places, fixed, unread), self.taken = locate(tuple(record))
                values = list(record.values())
                for at, name in unread:
                    self.tally.ignore(name, values[at] is not None)
                record = {name: values[at] for name, at in places.items()} | fixed
            yield line, record

    def _delimited(self, lines: Iterator[str]) -> Iterator[Row]:
        head = list(islice(lines, _FIRST_ROWS))
        self.separator, header_line, header = layout(head, self.columns)
        width = len(header)
        records = split_records(
            chain(head[header_line:], lines), self.separator, width, header_line
        )
        first = list(islice(records, _FIRST_ROWS))
        table = [cells for _, cells in first if isinstance(cells, list) and len(cells) >= width]
        places, fixed, unread = self._locate(header, lambda at: [row[at].strip() for row in table])
        id_place = places.get("item_id" if self.columns.kind == "items" else "user_id", 0)
        initials = "(GgSsTt\ufeff" + header[id_place][:1]  # of totals, and of a repeated header
        if header_line and self.columns.are_all_numbered and not self.columns.header:
            yield header_line, SkippedError("a header")  # a guess, so it is reported
        located = list(places.items())
        for line, cells in chain(first, records):
            if not isinstance(cells, list):
                yield line, cells
                continue
            cells = list(map(str.strip, cells))
            if len(cells) != width:
                if header_line and any(cells[width:]):
                    yield line, InvalidRecordError(f"the row has more than {width} cells")
                    continue
                cells = (cells + [""] * width)[:width]
            if cells[id_place][:1] in initials:
                if not any(cells) or [cells[0].lstrip("\ufeff"), *cells[1:]] == header:
                    continue
                if _is_total(cells, id_place):
                    yield line, SkippedError("a totals row")
                    continue
            for at, name in unread:
                self.tally.ignore(name, cells[at] != "")
            row = {
                name: cell
                for name, at in located
                # A null id is passed on, to be named as the cause.
                if (cell := cells[at]) not in _NULL_CELLS or (cell and name in _REQUIRED_IDS)
            }
            yield line, row | fixed if fixed else row


def _is_total(cells: list[str], id_place: int) -> bool:
    label = cells[id_place] or next(filter(None, cells))
    return bool(_TOTAL.fullmatch(label)) and not any(
        cell[:1].isalpha() for cell in cells if cell != label
    )


def _bounded_lines(text: TextIO) -> Iterator[str]:
    """A line that is too long becomes just as much as shows that, and any quote it leaves open."""
    while line := text.readline(MAX_RECORD_BYTES + 1):
        if len(rest := line) > MAX_RECORD_BYTES:
            quotes = line.count('"')
            while rest and not rest.endswith(("\n", "\r")):
                quotes += (rest := text.readline(MAX_RECORD_BYTES)).count('"')
            line = '"' * (quotes % 2) + "x" * MAX_RECORD_BYTES + "\n"
        yield line


def _decoded(line: int, text: str) -> Row:
    try:
        return line, decode_object(text.encode())
    except InvalidRecordError as error:
        return line, error


def _json_values(text: TextIO) -> Iterator[tuple[int, str]]:
    """Yields the objects of an array, or those that follow each other, each with its line."""
    skip, window, end, line, depth = json.JSONDecoder().raw_decode, "", 0, 1, 0
    while True:
        if len(window) - end <= MAX_RECORD_BYTES and (more := text.read(2 * MAX_RECORD_BYTES)):
            window, end = window[end:] + more, 0
        gap = _BETWEEN_OBJECTS.match(window, end)[0]  # type: ignore[index]  # it matches ""
        start, line = end + len(gap), line + gap.count("\n")
        depth += gap.count("[") - gap.count("]")
        if start == len(window) and not gap:
            if depth:
                raise StreamrecError(f"it ends on line {line}, inside a JSON array")
            return
        end = start
        if not gap:
            try:
                _, end = skip(window, start)
            except ValueError, RecursionError:
                raise StreamrecError(
                    f"line {line} begins no valid JSON of at most {MAX_RECORD_BYTES} bytes"
                ) from None
            yield line, window[start:end]
            line += window.count("\n", start, end)


def _as_json_value(column: pl.Expr, kind: Any, is_attribute: bool) -> pl.Expr:
    if isinstance(kind, pl.Struct):
        inner = (_as_json_value(pl.field(own.name), own.dtype, is_attribute) for own in kind.fields)
        return column.struct.with_fields(inner)
    if isinstance(kind, pl.List):
        return column.list.eval(_as_json_value(pl.element(), kind.inner, is_attribute))
    if isinstance(kind, pl.Datetime | pl.Date) and not is_attribute:
        return column.dt.epoch("ms") / 1000
    if isinstance(kind, pl.Duration):
        return column.dt.total_milliseconds()
    if is_attribute and isinstance(kind, pl.Decimal | pl.Float32):
        return column.cast(pl.String).cast(pl.Float64)  # 19.9, not 19.899999
    return column.cast(pl.String) if kind.is_temporal() or kind.is_decimal() else column
