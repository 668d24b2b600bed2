"""Turns a file's rows into events, items or users, by the same rules as records from Kafka."""

import codecs
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import msgspec

from schemas.catalogue import (
    STANDARD_ITEM_FIELDS,
    Item,
    ItemRecord,
    User,
    is_nested,
    merge_items,
    parse_item,
)
from schemas.errors import InvalidRecordError, StreamrecError
from schemas.event import Event, EventMessage
from schemas.event_types import ONLY_BUILT_IN, EventType, EventTypes
from schemas.fields import Id, convert, decode, parse_id, unpacked, wall_clock_ms
from schemas.mapping import EventMapping, SkippedError
from schemas.mapping.events import CONTEXT, DETAILS, gather_context, is_context
from stream_app.ingest.cells import attribute_reader
from stream_app.ingest.columns import Columns, Kind
from stream_app.ingest.dates import DateOrder, DateReader
from stream_app.ingest.files import File, one_file
from stream_app.ingest.numbers import NumberReader, unambiguous_number
from stream_app.ingest.occurrences import Occurrences
from stream_app.ingest.sources import Fields, Ignore, Row, Source, open_source
from stream_app.ingest.tally import Tally

_NUMBERED_AT_ONCE = 20_000
_NULLS = frozenset({"", "NULL", "null", "\\N", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None"})
_DURATIONS = ("watch_ms", "duration_ms")
_NULLABLE = ("timestamp", "event_id", "value", "surface", "list_id", "previous_id", *_DURATIONS)
_TRUTHS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0"], False),
}
_ANY = msgspec.json.Decoder()


@dataclass(frozen=True)
class ReadOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    type: str | None = None  # of every event
    default_time_ms: int | None = None  # for a file without times
    encoding: str = "utf-8-sig"
    date_order: DateOrder | None = None
    mapping: EventMapping | None = None
    types: EventTypes = ONLY_BUILT_IN


class FileReader:
    def __init__(
        self,
        file: File | Path | str,
        options: ReadOptions,
        progress: Callable[[float], None] = lambda _: None,
    ) -> None:
        try:
            codecs.lookup(options.encoding)
        except LookupError:
            raise StreamrecError(f"unknown encoding {options.encoding!r}") from None
        self.file = file if isinstance(file, File) else one_file(file)
        self._options, self._progress = options, progress
        self.tally = Tally()

    def events(self, refreshes: bool = True) -> Iterator[Event]:
        options, now_ms = self._options, wall_clock_ms()
        dates = DateReader(options.date_order, partial(self._values, "events", ["timestamp"]))

        def event(fields: Fields, line: int) -> Event:
            if options.type:
                fields["type"] = options.type
            if "context" in fields and not is_context(fields["context"]):
                self.tally.ignore("context", fields.pop("context") is not None)
            if type(value := fields.get("value")) is str:
                fields["value"] = unambiguous_number(value)
            fields = (
                options.mapping.interpret(fields) if options.mapping else gather_context(fields)
            )
            if type(timestamp := fields.get("timestamp")) is str:
                fields["timestamp"] = dates.read(timestamp, line)
            if options.default_time_ms is None and fields.get("timestamp") is None:
                raise InvalidRecordError("no timestamp (see --in-order)")
            parsed = Event.from_message(
                convert(fields, EventMessage), options.default_time_ms, now_ms, options.types
            )
            if parsed.type is EventType.REFRESH and not refreshes:
                raise InvalidRecordError("a refresh is never stored, so it can only be sent")
            return parsed

        with closing(Occurrences()) as occurrences:
            for chunk in batched(
                self._read("events", event, self._check_event_columns), _NUMBERED_AT_ONCE
            ):
                self.tally.numbered += occurrences.number(chunk)
                yield from chunk

    def item_records(self) -> Iterator[ItemRecord]:
        readers = self._attribute_readers()

        def item(fields: Fields, _: int) -> ItemRecord:
            for name in fields.keys() & readers.keys():
                fields[name] = None if fields[name] in _NULLS else readers[name](fields[name])
            for name in fields.keys() - STANDARD_ITEM_FIELDS:
                if is_nested(fields[name]):
                    self.tally.ignore(name)
            return _item(fields)

        return self._read("items", item)

    def _attribute_readers(self) -> dict[str, Callable[[str], Any]]:
        with self._open("items", lambda _column, _values: None) as source:
            names = set(source.fields or ()) - STANDARD_ITEM_FIELDS if source.is_text else ()
        return {
            name: attribute_reader(
                str(each) for each in self._values("items", [name]) if each and each not in _NULLS
            )
            for name in names
        }

    def items(self) -> list[Item]:
        """Returns the catalogue that the file's records add up to."""
        return merge_items(self.item_records())

    def users(self) -> Iterator[User]:
        return self._read("users", lambda fields, _: User.from_fields(fields))

    def pairs(self) -> Iterator[tuple[str, str]]:
        """User and item ids."""

        def pair(fields: Fields, _: int) -> tuple[str, str]:
            ids = convert(fields, _Pair)
            return parse_id(ids.user_id, "user_id"), parse_id(ids.item_id, "item_id")

        return self._read("pairs", pair)

    def _read[Record](
        self,
        kind: Kind,
        parse: Callable[[Fields, int], Record],
        check: Callable[[Source], None] = lambda _: None,
    ) -> Iterator[Record]:
        tally = self.tally
        numbers = NumberReader(partial(self._values, kind, _DURATIONS))
        try:
            with self._open(kind, tally.ignore) as source:
                check(source)
                for line, fields in source.rows:
                    try:
                        if isinstance(fields, InvalidRecordError):
                            raise fields
                        record = parse(_tidied(fields, numbers, line), line)
                    except InvalidRecordError as cause:
                        tally.reject(line, str(cause))
                        continue
                    except SkippedError as name:
                        tally.skip(str(name))
                        continue
                    tally.valid += 1
                    if not tally.valid % 4096:
                        self._progress(source.done(line))
                    yield record
            if tally.rejected and not tally.valid:
                raise StreamrecError(f"no row is valid; {tally.first_rejection}")
        except StreamrecError as error:
            raise StreamrecError(f"{self.file}: {error}") from None
        self._progress(1)

    def _check_event_columns(self, source: Source) -> None:
        if source.fields is None:
            return
        if "timestamp" not in source.fields and self._options.default_time_ms is None:
            raise StreamrecError(
                "no timestamp column: name it with --column timestamp=COLUMN, "
                "or pass --in-order if the rows are in the order of the events"
            )
        if "type" not in source.fields and not self._options.type:
            raise StreamrecError(
                "no type column: name it with --column type=COLUMN, "
                "or give all rows one with --type click"
            )

    def _values(self, kind: Kind, names: Sequence[str]) -> Iterator[object]:
        """A second pass over the file, for what one row leaves ambiguous."""
        with self._open(kind, lambda _column, _values: None) as source:
            for _, row in source.rows:
                yield from map(row.get, names) if isinstance(row, dict) else ()

    @contextmanager
    def _open(self, kind: Kind, ignore: Ignore) -> Iterator[Source]:
        mapping = self._options.mapping if kind == "events" else None
        paths = mapping.paths.by_field | {"each": mapping.paths.each} if mapping else {}
        columns = Columns(kind, self._options.columns, paths)
        with open_source(self.file, columns, self._options.encoding, ignore) as source:
            if mapping:
                chosen = [
                    name for name in columns.chosen if name in DETAILS or name.startswith(CONTEXT)
                ]
                rows = _mapped(source.rows, mapping, chosen, ignore)
                source = replace(source, rows=rows, fields=None)
            yield source


class _Pair(msgspec.Struct):
    user_id: Id
    item_id: Id


def _mapped(
    rows: Iterator[Row], mapping: EventMapping, chosen: Collection[str], ignore: Ignore
) -> Iterator[Row]:
    for line, row in rows:
        if isinstance(row, dict):
            try:
                found = mapping.find(row)
            except InvalidRecordError as error:
                yield line, error
                continue
            named = {name: row.pop(name) for name in list(row) if name in chosen}
            for path in mapping.unread(row):
                ignore(path, 1)
            yield from ((line, fields | named) for fields in found)
        else:
            yield line, row


def _tidied(fields: Fields, numbers: NumberReader, line: int) -> Fields:
    for name in _NULLABLE:
        if type(value := fields.get(name)) is str:
            if value in _NULLS:
                del fields[name]
            elif name in _DURATIONS:
                fields[name] = numbers.read(value, line)
    # Data frames save a column of integers as floats once it has a gap.
    for name in ("user_id", "item_id", "event_id", "previous_id", "list_id", "creator"):
        if type(value := fields.get(name)) is float and value.is_integer() and abs(value) < 2**53:
            fields[name] = int(value)
    return fields


def _item(fields: Fields) -> ItemRecord:
    """A cell holds a list as `a|b`, `a, b` or JSON, and restrictions as JSON."""
    if isinstance(categories := fields.get("categories"), str):
        labels = (
            _json(categories) if categories.startswith('["') else re.split(r"[|,;]", categories)
        )
        fields["categories"] = [label.strip() for label in map(str, labels) if label.strip()]
    if isinstance(restrictions := fields.get("restrictions"), str):
        fields["restrictions"] = _json(restrictions)
    fields["embedding"] = unpacked(fields.get("embedding"))
    for name in ("available", "partial"):
        if (value := fields.get(name)) is not None:
            fields[name] = _TRUTHS.get(str(value).lower(), value)
    return parse_item(fields)


def _json(text: str) -> Any:
    return decode(_ANY, text.encode())
