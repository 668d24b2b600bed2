from pathlib import Path
from typing import Annotated

import typer

from stream_app.cli import options
from stream_app.cli.options import read_options


def demo(
    events: Annotated[
        Path | None, typer.Option(help="Your own log, instead of simulated listeners.")
    ] = None,
    items: Annotated[
        Path | None, typer.Option(help="Its items, for titles and categories.")
    ] = None,
    column: options.ColumnFlags = None,
    constant: options.ConstantFlags = None,
    header: options.HeaderFlag = None,
    event_type: options.TypeFlag = None,
    in_order: options.InOrderFlag = False,
    encoding: options.EncodingFlag = options.UTF_8,
    date_order: options.DateOrderFlag = None,
) -> None:
    """Train, stream, hot-swap and measure, with an embedded broker and a throwaway database."""
    from stream_app.cli.imports import report_rejections
    from stream_app.cli.output import progress_bars
    from stream_app.demo.script import Script
    from stream_app.ingest.records import FileReader, ReadOptions
    from stream_app.process.logs import configure_logging

    configure_logging("warning")
    if events is None:
        script = Script.simulated()
    else:
        reading = read_options(
            None,
            column,
            event_type,
            0 if in_order else None,
            encoding,
            date_order,
            constant,
            header,
        )
        with progress_bars() as progress:
            reader = FileReader(events, reading, lambda done: progress("Reading", done))
            catalogue = FileReader(items, ReadOptions(encoding=encoding)).items() if items else []
            script = Script.of(reader.events(refreshes=False), catalogue, [])
        report_rejections(reader)

    from stream_app.demo.run import run_demo

    run_demo(script)
