"""Separated text, JSON and Parquet, each as a stream of rows with our field names."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.mapping import SkippedError
from schemas.mapping.paths import Fields
from stream_app.ingest.columns import FIELDS, Columns
from stream_app.ingest.delimited import is_total, layout, split_records
from stream_app.ingest.files import File
from stream_app.ingest.tally import Tally
from stream_app.ingest.text import bounded_lines, json_objects, looks_like_json

Row = tuple[int, Fields | InvalidRecordError | SkippedError]  # with its line, or its number
Layout = tuple[dict[str, int], Fields, list[tuple[int, str]]]
"""The fields' places, the fields from the path's partitions, and the columns that are unread."""

_FIRST_ROWS = 50  # where the header must be, and which show what the columns hold
_PARQUET_ROWS_AT_ONCE = 50_000
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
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
        self._is_table = True  # whether every row has the same columns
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
                text = io.TextIOWrapper(content, self._encoding, newline="")
                self.done = lambda _: done()
                self._is_table = suffix not in _JSON_SUFFIXES and not looks_like_json(text)
                yield from self._delimited(text) if self._is_table else self._json(text)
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
        if self._is_table:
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
        counts = frame.select(pl.nth(at).count() for at, _ in unread)
        for filled in counts.collect(engine="streaming"):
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

    def _json(self, text: TextIO) -> Iterator[Row]:
        records = json_objects(text)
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
                record = {name: values[at] for name, at in places.items()}
                if fixed:
                    record |= fixed
            yield line, record

    def _delimited(self, text: TextIO) -> Iterator[Row]:
        lines = bounded_lines(text)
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
                if is_total(cells, id_place):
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


def _as_json_value(column: pl.Expr, kind: Any, is_attribute: bool) -> pl.Expr:
    """Returns a Parquet column with the types that JSON has."""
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
    if kind.is_temporal() or kind.is_decimal():
        return column.cast(pl.String)
    return column.fill_nan(None) if kind.is_float() else column
