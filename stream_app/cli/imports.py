"""Loading files into the store."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from stream_app.cli import options
from stream_app.cli.options import STORE, read_options, with_settings

if TYPE_CHECKING:
    from collections import Counter

    from stream_app.ingest.records import FileReader
    from stream_app.settings import Settings


@with_settings(*STORE)
def import_files(
    settings: Settings,
    files: Annotated[
        list[str], typer.Argument(help="CSV, TSV, JSON Lines or Parquet: paths, globs or URLs.")
    ],
    kind: options.KindFlag = "events",
    column: options.ColumnFlags = None,
    event_type: options.TypeFlag = None,
    in_order: options.InOrderFlag = False,
    encoding: options.EncodingFlag = options.UTF_8,
    date_order: options.DateOrderFlag = None,
    dry_run: options.DryRunFlag = False,
) -> None:
    """Load files into the store. Loading one twice changes nothing."""
    from stream_app.cli.output import printable, progress_bars
    from stream_app.ingest.files import find_files
    from stream_app.ingest.importer import check_file, import_file
    from stream_app.ingest.records import FileReader
    from stream_app.store.stores import Stores

    reading = read_options(
        settings, column, event_type, 0 if in_order else None, encoding, date_order
    )
    found = find_files(files)
    load = check_file if dry_run else partial(import_file, Stores(settings, create=True))
    for file in found:
        with progress_bars() as progress:
            reader = FileReader(file, reading, partial(progress, f"Reading {file}"))
            counts = load(reader, kind)
        print(printable(_summary(reader, kind, counts, dry_run)), flush=True)
        report_rejections(reader)


def _summary(reader: FileReader, kind: str, counts: Counter[str], dry_run: bool) -> str:
    tally, by_type = reader.tally, ", ".join(f"{count:,} {name}" for name, count in counts.items())
    summary = f"{reader.file}: {'would read' if dry_run else 'stored'} {counts.total():,} {kind}"
    summary += f" ({by_type})" if kind == "events" and counts else ""
    summary += "" if dry_run else f", {tally.valid - counts.total():,} already there or forgotten"
    summary += f", {tally.rejected:,} rejected"
    summary += f", {tally.skipped.total():,} skipped" if tally.skipped else ""
    if tally.numbered:
        summary += f"; {tally.numbered:,} identical rows were numbered and count as separate events"
    return summary


def report_rejections(reader: FileReader) -> None:
    from schemas.fields import quoted
    from stream_app.cli.output import note

    for cause in sorted(reader.tally.causes.values(), key=lambda cause: -cause.rows):
        first, *others = cause.lines
        more = ", ..." if cause.rows > len(cause.lines) else ""
        also = f" (also {', '.join(map(str, others))}{more})" if others else ""
        note(f"{reader.file}: rejected {cause.rows:,}: line {first}{also}: {cause.example}")
    if skipped := reader.tally.skipped.most_common():
        note(f"{reader.file}: skipped {', '.join(f'{count:,} {name}' for name, count in skipped)}")
    if ignored := reader.tally.ignored.most_common():
        columns = ", ".join(f"{quoted(name)} ({count:,})" for name, count in ignored)
        note(f"{reader.file}: ignored the values of {columns}")
