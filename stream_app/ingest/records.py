"""Turns a file's rows into events, items or users, by the same rules as records from Kafka."""

import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path

import msgspec

from schemas.catalogue import Item, ItemRecord, User, merge_items, parse_item
from schemas.errors import InvalidRecordError, StreamrecError
from schemas.event import Event, EventMessage
from schemas.event_types import ONLY_BUILT_IN, EventType, EventTypes
from schemas.fields import Id, convert, parse_id, wall_clock_ms
from schemas.mapping import CatalogueMapping, EventMapping, SkippedError
from schemas.mapping.envelopes import ENVELOPE_NAMES
from schemas.mapping.events import is_context
from schemas.mapping.paths import Fields, Paths
from schemas.mapping.times import DateOrder, has_plain_time, read_time
from stream_app.ingest.cells import Cells
from stream_app.ingest.columns import Columns, Kind
from stream_app.ingest.delimited import EmptyFileError
from stream_app.ingest.files import File, find_files, without_secrets
from stream_app.ingest.occurrences import Occurrences
from stream_app.ingest.sources import Row, Source
from stream_app.ingest.tally import Tally

_NUMBERED_AT_ONCE = 20_000
Find = Callable[[Fields, Tally], list[Fields]]


@dataclass(frozen=True)
class ReadOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    type: str | None = None  # of every event
    default_time_ms: int | None = None  # for a file without times
    encoding: str = "utf-8-sig"
    date_order: DateOrder | None = None
    mapping: EventMapping | None = None
    types: EventTypes = ONLY_BUILT_IN
    item_mapping: CatalogueMapping | None = None
    user_mapping: CatalogueMapping | None = None
    constants: Mapping[str, str] = field(default_factory=dict)
    header: bool | None = None  # whether a text file has one


class FileReader:
    """Reads a file, or all those in a folder or that match a glob."""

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
        self.name = file.name if isinstance(file, File) else without_secrets(file)
        self._files = [file] if isinstance(file, File) else find_files(file)
        self._numbers = {own.path: number for number, own in enumerate(self._files)}
        self._options, self.progress, self.tally = options, progress, Tally()

    def events(self, refreshes: bool = True) -> Iterator[Event]:
        options, now_ms = self._options, wall_clock_ms()
        mapping = options.mapping or EventMapping()
        chosen = options.columns.keys() & mapping.paths.by_field.keys()
        mapping = replace(mapping, paths=mapping.paths.overridden(chosen, options.constants))

        def event(fields: Fields, cells: Cells) -> Event:
            if options.type:
                fields["type"] = options.type
            fields = mapping.interpret(fields)
            if not has_plain_time(fields):
                fields["timestamp"] = cells.time(fields.get("timestamp"))
                if fields["timestamp"] is None and options.default_time_ms is None:
                    raise InvalidRecordError("no timestamp (see --in-order)")
                read_time(fields, cells.date_order, now_ms)
            message = convert(fields, EventMessage)
            parsed = Event.from_message(message, options.default_time_ms, now_ms, options.types)
            if parsed.type is EventType.REFRESH and not refreshes:
                raise InvalidRecordError("a refresh is never stored, so it can only be sent")
            return parsed

        wanted = {"timestamp": options.default_time_ms is None, "type": not options.type}
        needed = [name for name in wanted if wanted[name] and mapping.types is None]
        columns = self._columns("events", mapping.paths, needed)
        for file in self._files:
            events = self._read(file, columns, _event_finder(mapping), event)
            with closing(Occurrences()) as occurrences:
                for chunk in batched(events, _NUMBERED_AT_ONCE):
                    self.tally.numbered += occurrences.number(chunk)
                    yield from chunk

    def item_records(self) -> Iterator[ItemRecord]:
        return self._catalogue(self._options.item_mapping or CatalogueMapping("items"), parse_item)

    def items(self) -> list[Item]:
        """Returns the catalogue that the file's records add up to."""
        return merge_items(self.item_records())

    def users(self) -> Iterator[User]:
        mapping = self._options.user_mapping or CatalogueMapping("users")
        return self._catalogue(mapping, User.from_fields)

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Yields user and item ids."""

        def pair(fields: Fields, _: Cells) -> tuple[str, str]:
            ids = convert(EventMapping().interpret(fields), _Pair)
            return parse_id(ids.user_id, "user_id"), parse_id(ids.item_id, "item_id")

        for file in self._files:
            yield from self._read(file, self._columns("pairs", Paths()), lambda row, _: [row], pair)

    def _catalogue[Record](
        self, mapping: CatalogueMapping, parse: Callable[[Fields], Record]
    ) -> Iterator[Record]:
        paths = mapping.paths.overridden(self._options.columns, self._options.constants)
        mapping = replace(mapping, paths=paths)
        for file in self._files:
            yield from self._read(
                file,
                self._columns(mapping.kind, mapping.paths),
                lambda row, tally: mapping.find(row, tally.ignore),
                lambda fields, _: parse(mapping.interpret(fields, self.tally.ignore)),
            )

    def _columns(self, kind: Kind, paths: Paths, needed: Sequence[str] = ()) -> Columns:
        options = self._options
        finds_times = options.default_time_ms != 0 and "timestamp" not in paths.by_field
        return Columns(kind, options.columns, paths, needed, options.header, finds_times)

    def _read[Record](
        self, file: File, columns: Columns, find: Find, parse: Callable[[Fields, Cells], Record]
    ) -> Iterator[Record]:
        options, tally, number = self._options, self.tally, self._numbers[file.path]
        source = Source(file, columns, options.encoding, tally)

        def again() -> Iterator[Fields]:
            rows = _found(Source(file, columns, options.encoding, Tally()).rows(), find, Tally())
            return (fields for _, fields in rows if isinstance(fields, dict))

        order = options.date_order or (options.mapping or EventMapping()).date_order
        cells = Cells(source, again, order)
        try:
            for line, fields in _found(source.rows(), find, tally):
                try:
                    if not isinstance(fields, dict):
                        raise fields
                    record = parse(cells.read(fields), cells)
                except InvalidRecordError as cause:
                    tally.reject(file.name, line, str(cause))
                except SkippedError as name:
                    tally.skip(str(name))
                except StreamrecError as error:
                    raise StreamrecError(f"line {line}: {error}") from None
                else:
                    tally.valid += 1
                    if not tally.valid % 4096:
                        self.progress((number + source.done(line)) / len(self._files))
                    yield record
        except StreamrecError as error:
            if not isinstance(error, EmptyFileError) or len(self._files) == 1:
                raise StreamrecError(f"{file.name}: {error}") from None
        if file is self._files[-1]:
            if tally.rejected and not tally.valid:
                outcome = f"{tally.rejected:,} rejected, and no row is valid"
                raise StreamrecError(f"{self.name}: {outcome}; {tally.first_rejection}")
            self.progress(1)


class _Pair(msgspec.Struct):
    user_id: Id
    item_id: Id


def _found(rows: Iterator[Row], find: Find, tally: Tally) -> Iterator[Row]:
    """Yields each record that the mapping finds in a row."""
    for line, row in rows:
        try:
            for fields in find(row, tally) if type(row) is dict else [row]:
                yield line, fields
        except (InvalidRecordError, SkippedError) as refusal:
            yield line, refusal


def _event_finder(mapping: EventMapping) -> Find:
    others = mapping.paths.names_read | ENVELOPE_NAMES  # the columns that are not yet our fields
    is_mapped = mapping.types is not None or bool(mapping.paths.constants)

    def find(row: Fields, tally: Tally) -> list[Fields]:
        if "context" in row and "context" not in others and not is_context(row["context"]):
            tally.ignore("context", row.pop("context") is not None)
        if not is_mapped and others.isdisjoint(row):
            return [row]
        found, unread = mapping.find(row, {name: row[name] for name in row if name not in others})
        for path in unread:
            tally.ignore(path)
        return found

    return find
