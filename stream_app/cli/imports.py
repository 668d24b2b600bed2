"""Loading files into the store."""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from schemas.errors import StreamrecError
from stream_app.cli import options
from stream_app.cli.options import STORE, read_options, with_settings

if TYPE_CHECKING:
    from stream_app.ingest.records import FileReader
    from stream_app.settings import Settings


@with_settings(*STORE)
def import_files(
    settings: Settings,
    files: Annotated[
        list[str], typer.Argument(help="CSV, TSV, JSON or Parquet: files, folders, globs or URLs.")
    ],
    kind: options.KindFlag = "events",
    column: options.ColumnFlags = None,
    constant: options.ConstantFlags = None,
    header: options.HeaderFlag = None,
    event_type: options.TypeFlag = None,
    in_order: options.InOrderFlag = False,
    encoding: options.EncodingFlag = options.UTF_8,
    date_order: options.DateOrderFlag = None,
    dry_run: options.DryRunFlag = False,
) -> None:
    """Load files into the store. Loading one twice changes nothing."""
    from stream_app.cli.output import printable, progress_bars
    from stream_app.ingest.files import find_files, is_glob
    from stream_app.ingest.importer import check_file, import_file
    from stream_app.ingest.records import FileReader
    from stream_app.store.stores import Stores

    time_ms = 0 if in_order else None
    reading = read_options(
        settings, column, event_type, time_ms, encoding, date_order, constant, header
    )
    # A folder has one summary, and a glob has one for each file.
    found = [own for each in files for own in (find_files(each) if is_glob(each) else [each])]
    readers = [FileReader(file, reading) for file in found]
    load = check_file if dry_run else partial(import_file, Stores(settings, create=True))
    for reader in readers:
        with progress_bars() as progress:
            reader.progress = partial(progress, f"Reading {reader.name}")
            try:
                counts = load(reader, kind)
            except StreamrecError:
                if len(reader.tally.causes) > 1:  # the error names only the first
                    report_rejections(reader)
                raise
        print(printable(_summary(reader, kind, counts, dry_run)), flush=True)
        report_rejections(reader)
    refuse_only_skipped(readers)


def _summary(reader: FileReader, kind: str, counts: Counter[str], dry_run: bool) -> str:
    tally, by_type = reader.tally, ", ".join(f"{count:,} {name}" for name, count in counts.items())
    summary = f"{reader.name}: {'would read' if dry_run else 'stored'} {counts.total():,} {kind}"
    summary += f" ({by_type})" if kind == "events" and counts else ""
    summary += "" if dry_run else f", {tally.valid - counts.total():,} already there or forgotten"
    summary += f", {tally.rejected:,} rejected"
    summary += f", {tally.skipped.total():,} skipped" if tally.skipped else ""
    if tally.numbered:
        summary += f"; {tally.numbered:,} identical rows were numbered and count as separate events"
    return summary


def refuse_only_skipped(readers: list[FileReader]) -> None:
    """Fails if the mapping fits nothing. One file of several may well hold only other records."""
    tallies = [reader.tally for reader in readers]
    skipped = sum((tally.skipped for tally in tallies), Counter[str]())
    if skipped and not any(tally.valid for tally in tallies):
        name, count = skipped.most_common(1)[0]
        raise StreamrecError(
            f"every row was skipped, {count:,} of them as {name}: check the mapping"
        )


def report_rejections(reader: FileReader) -> None:
    """Says which columns were read, and what was left out."""
    from schemas.fields import quoted
    from stream_app.cli.output import note

    if sources := reader.tally.columns:
        taken = ", ".join(f"{field} from {name!r:.200}" for field, name in sources.items())
        note(f"{reader.name}: took {taken}")
    for cause in sorted(reader.tally.causes.values(), key=lambda cause: -cause.rows):
        first, *others = cause.lines
        more = ", ..." if cause.rows > len(cause.lines) else ""
        also = f" (also {', '.join(map(str, others))}{more})" if others else ""
        note(f"{cause.file}: rejected {cause.rows:,}: line {first}{also}: {cause.example}")
    if skipped := reader.tally.skipped.most_common():
        note(f"{reader.name}: skipped {', '.join(f'{count:,} {name}' for name, count in skipped)}")
    if ignored := reader.tally.ignored.most_common():
        columns = ", ".join(f"{quoted(name)} ({count:,})" for name, count in ignored)
        note(f"{reader.name}: ignored the values of {columns}")
