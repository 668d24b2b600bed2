"""CSV, TSV, JSON Lines and Parquet, each as a stream of rows with our field names."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import msgspec
import polars as pl

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.fields import decode
from schemas.limits import MAX_RECORD_BYTES
from stream_app.ingest.columns import Columns
from stream_app.ingest.files import File

Fields = dict[str, Any]
Row = tuple[int, Fields | InvalidRecordError]  # with its line, or its number in Parquet
Ignore = Callable[[str, int], None]
"""Is told of so many values in a column that is not read."""

_SEPARATORS = "\t,;|"
_HEADER_WITHIN_LINES = 50
_PARQUET_ROWS_AT_ONCE = 50_000
_OBJECT = msgspec.json.Decoder(dict[str, Any])


@dataclass(frozen=True)
class Source:
    rows: Iterator[Row]
    fields: Sequence[str] | None  # None where each row names its own
    done: Callable[[int], float]  # the share of the file that is read, at a row
    is_text: bool = False  # whether every cell is


@contextmanager
def open_source(file: File, columns: Columns, encoding: str, ignore: Ignore) -> Iterator[Source]:
    with file.open() as (content, suffix, done):
        try:
            if suffix in (".parquet", ".pq"):
                with file.on_disk(content) as path:
                    yield _parquet(path, columns, ignore)
                return
            lines = _bounded_lines(io.TextIOWrapper(content, encoding, newline=""))
            if suffix in (".jsonl", ".ndjson", ".json"):
                yield Source(_json_lines(lines, columns, ignore), None, lambda _: done())
            else:
                yield Source(*_delimited(lines, columns, ignore), lambda _: done(), True)
        except UnicodeError as error:
            raise StreamrecError(
                f"it is not {encoding.removesuffix('-sig')} text ({error}): "
                "name its encoding, as in --encoding cp1252 or --encoding utf-16"
            ) from None
        except pl.exceptions.PolarsError as error:
            raise StreamrecError(f"it cannot be read as Parquet: {error}") from None


def _bounded_lines(text: TextIO) -> Iterator[str]:
    """A line that is too long becomes just as much as shows that."""
    while line := text.readline(MAX_RECORD_BYTES + 2):
        if len(rest := line) > MAX_RECORD_BYTES + 1:
            while rest and not rest.endswith(("\n", "\r")):
                rest = text.readline(MAX_RECORD_BYTES)
            line = f"{line[0]:x<{MAX_RECORD_BYTES + 2}}\n".replace('"', "x")
        yield line


def _located(columns: Columns, names: Sequence[str], width: int) -> dict[str, int]:
    places = columns.locate(names)
    for field in (*columns.required, *columns.chosen):
        if field == "item_id" and "previous_id" in places and field not in columns.chosen:
            continue
        if places.get(field, width) >= width and not columns.mapped(field, names):
            listed = ", ".join(names) or f"1 to {width}"
            raise StreamrecError(
                f"no column for {field} among {listed:.200}: name it with --column {field}=COLUMN"
            )
    return places


def _parquet(path: Path, columns: Columns, ignore: Ignore) -> Source:
    frame = pl.scan_parquet(path, glob=False)
    while columns.paths and (
        nested := [name for name, kind in frame.collect_schema().items() if kind == pl.Struct]
    ):
        frame = frame.unnest(nested, separator=".")
    schema = frame.collect_schema()
    names, count = schema.names(), frame.select(pl.len()).collect().item()
    places = _located(columns, names, len(names))
    unread = [place for place in range(len(names)) if place not in places.values()]
    filled = frame.select(pl.nth(place).count() for place in unread).collect(engine="streaming")
    for column in filled:
        if column.item():
            ignore(column.name, column.item())
    frame = frame.select(
        _as_json_value(pl.nth(place), schema.dtypes()[place]).alias(field)
        for field, place in places.items()
    )

    def rows() -> Iterator[Row]:
        pieces = frame.collect_batches(chunk_size=_PARQUET_ROWS_AT_ONCE)
        return enumerate(chain.from_iterable(piece.iter_rows(named=True) for piece in pieces), 1)

    return Source(rows(), list(places), lambda row: row / max(1, count))


def _as_json_value(column: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if isinstance(kind, pl.Datetime | pl.Date):
        return column.dt.epoch("ms") / 1000
    if isinstance(kind, pl.Duration):
        return column.dt.total_milliseconds()
    if isinstance(kind, pl.Decimal | pl.Binary):
        return column.cast(pl.String)
    return column.fill_nan(None) if kind.is_float() else column


def _json_lines(lines: Iterator[str], columns: Columns, ignore: Ignore) -> Iterator[Row]:
    @lru_cache(maxsize=256)
    def sources(keys: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
        """Returns each field's key, and the other keys."""
        read = {
            field: keys[place] for field, place in columns.locate(keys).items() if place < len(keys)
        }
        return read, [key for key in keys if key not in read.values()]

    for line, content in enumerate(lines, 1):
        if line == 1 and content.lstrip().startswith("["):
            raise StreamrecError("it is a JSON array: write one object a line (JSON Lines)")
        if content.strip():
            try:
                record = decode(_OBJECT, content.encode())
                read, unread = sources(tuple(record))
                for key in unread:
                    if record[key] is not None:
                        ignore(key, 1)
                yield line, {field: record[key] for field, key in read.items()}
            except InvalidRecordError as error:
                yield line, error


def _delimited(
    lines: Iterator[str], columns: Columns, ignore: Ignore
) -> tuple[Iterator[Row], list[str]]:
    csv.field_size_limit(MAX_RECORD_BYTES)
    head = list(islice(lines, _HEADER_WITHIN_LINES))
    separator, header_line, header, width = _layout(
        [line[:MAX_RECORD_BYTES] for line in head], columns
    )
    places = _located(columns, header, width)
    unread = [
        (place, (header and header[place]) or f"column {place + 1}")
        for place in range(width)
        if place not in places.values()
    ]
    reader = csv.reader(
        chain(head[header_line:], lines), delimiter=separator, skipinitialspace=True, strict=True
    )

    def rows() -> Iterator[Row]:
        while True:
            line = header_line + reader.line_num + 1
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if header_line + reader.line_num > line:  # other rows went into this one
                    raise StreamrecError(f"line {line} opens a quote that is not closed") from None
                yield line, InvalidRecordError(f"badly quoted or too long: {error}")
                continue
            cells = [cell.strip() for cell in cells]
            if header and any(cells[width:]):
                yield line, InvalidRecordError(f"the row has more than {width} cells")
            elif any(cells) and cells != header:
                cells += [""] * (width - len(cells))
                for place, name in unread:
                    if cells[place]:
                        ignore(name, 1)
                yield line, {field: cells[place] for field, place in places.items() if cells[place]}

    return rows(), list(places)


def _layout(head: list[str], columns: Columns) -> tuple[str, int, list[str], int]:
    """The separator, the header's line (0 for none), its cells, and the number of columns."""

    def cells(line: str, separator: str) -> list[str]:
        return [
            cell.strip()
            for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]

    filled = [
        (number, line) for number, line in enumerate(head, 1) if line.strip(" \r\n" + _SEPARATORS)
    ]
    if not filled:
        raise StreamrecError("it is empty")
    if "\0" in filled[0][1]:
        raise StreamrecError("it is binary, or text that needs --encoding utf-16")

    def width(separator: str) -> int:
        widths = sorted(len(cells(line, separator)) for _, line in filled)
        return widths[len(widths) // 2]

    separators = sorted(_SEPARATORS, key=width, reverse=True)
    for number, line in filled:
        headers = [
            (each, row) for each in separators if columns.are_named_in(row := cells(line, each))
        ]
        if headers:
            separator, header = max(headers, key=lambda pair: len(pair[1]))
            # A title such as "Items" above a table is no header.
            if len(header) > 1 or width(separators[0]) == 1:
                return separator, number, header, len(header)
        if all(field in columns.numbered for field in columns.required):
            break
    if columns.numbered:
        widest = max(len(cells(line, separators[0])) for _, line in filled)
        return separators[0], 0, [], widest
    example = " ".join(f"--column {field}={n}" for n, field in enumerate(columns.required, 1))
    raise StreamrecError(
        f"no header names {' and '.join(columns.required)} (line {filled[0][0]} is "
        f"{filled[0][1].strip()!r:.80}): give each column's name or number, as in {example}"
    )
