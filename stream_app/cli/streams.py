"""The long-running processes that serve, and the commands that feed and follow them."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from stream_app.cli import options
from stream_app.cli.imports import refuse_only_skipped, report_rejections
from stream_app.cli.options import KAFKA, STORE, read_options, with_settings

if TYPE_CHECKING:
    from stream_app.settings import Settings


@with_settings(*STORE, *KAFKA, "http_host", "http_port", "backend", "start_from", "log_level")
def worker(settings: Settings) -> None:
    """Store events from Kafka and publish a list for each, until SIGTERM."""
    import logging

    from stream_app.live.lifecycle import run_until_signal
    from stream_app.process.logs import configure_logging
    from stream_app.worker.app import run_worker

    configure_logging(settings.log_level, logging.WARNING)
    run_until_signal(run_worker(settings))


@with_settings(*STORE, *KAFKA, "http_host", "http_port", "backend", "log_level")
def serve(
    settings: Settings,
    ingest: Annotated[
        bool, typer.Option("--ingest", help="Also pass posted events, items and users to Kafka.")
    ] = False,
) -> None:
    """Answer requests for lists and show the console, until SIGTERM."""
    import logging

    from stream_app.live.lifecycle import run_until_signal
    from stream_app.process.logs import configure_logging
    from stream_app.web.api import Api

    configure_logging(settings.log_level, logging.WARNING)
    run_until_signal(Api(settings, ingest).run())


@with_settings(*STORE, *KAFKA, "http_host", "http_port", "backend", "log_level")
def up(settings: Settings) -> None:
    """Run the worker, the trainer, the API with ingestion, and the console, until Ctrl-C.

    Without brokers in the settings it brings its own. It keeps its data in the store.
    """
    import logging

    from stream_app.live.lifecycle import run_until_signal
    from stream_app.process.logs import configure_logging
    from stream_app.standalone.run import run_everything

    configure_logging(settings.log_level, logging.WARNING)
    run_until_signal(run_everything(settings))


@with_settings(*KAFKA)
def send(
    settings: Settings,
    file: Annotated[str, typer.Argument(help="CSV, TSV, JSON or Parquet: a file or a folder.")],
    rate: Annotated[float | None, typer.Option(min=0.001, help="Records a second.")] = None,
    kind: options.KindFlag = "events",
    column: options.ColumnFlags = None,
    constant: options.ConstantFlags = None,
    header: options.HeaderFlag = None,
    event_type: options.TypeFlag = None,
    encoding: options.EncodingFlag = options.UTF_8,
    date_order: options.DateOrderFlag = None,
) -> None:
    """Replay a file into Kafka, events in the order of their times. One without a time gets now."""
    import asyncio

    from schemas.fields import wall_clock_ms
    from stream_app.cli.output import progress_bars
    from stream_app.ingest.records import FileReader
    from stream_app.kafka import commands
    from stream_app.kafka.records import item_record, record
    from stream_app.kafka.topics import Topics

    topics = Topics.of(settings)
    reading = read_options(
        settings, column, event_type, wall_clock_ms(), encoding, date_order, constant, header
    )
    with progress_bars() as progress:
        reader = FileReader(file, reading, partial(progress, "Reading"))
        if kind == "items":
            topic, records = topics.items, list(map(item_record, reader.item_records()))
        elif kind == "users":
            topic = topics.users
            records = [record(user.user_id, user.to_fields()) for user in reader.users()]
        else:
            events = sorted(reader.events(), key=lambda event: event.timestamp)
            topic = topics.events[0]
            records = [record(event.user_id, event.to_message()) for event in events]
        refuse_only_skipped([reader])
        asyncio.run(commands.send(settings, topic, records, rate, partial(progress, "Sending")))
    print(f"Sent {len(records):,} {kind} to {topic}, {reader.tally.rejected:,} rejected.")
    report_rejections(reader)


@with_settings(*KAFKA)
def tail(
    settings: Settings,
    user: Annotated[str | None, typer.Option(help="Only this user's lists.")] = None,
    surface: Annotated[str, typer.Option(help="Another published surface's lists.")] = "default",
    from_start: Annotated[bool, typer.Option("--from-start", help="Earlier records too.")] = False,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after so many.")] = None,
    dead_letters: Annotated[
        bool, typer.Option("--dead-letters", help="Follow those instead.")
    ] = False,
) -> None:
    """Follow the published lists, a JSON line each."""
    import asyncio
    import sys
    from contextlib import aclosing

    from stream_app.kafka import commands
    from stream_app.kafka.topics import Topics

    topics = Topics.of(settings)
    topic = topics.dead_letters if dead_letters else topics.of_surface(surface)

    async def show() -> None:
        shown = 0
        async with aclosing(commands.follow(settings, topic, from_start)) as records:
            async for record in records:
                if record.value and (user is None or record.key == user.encode(errors="replace")):
                    sys.stdout.buffer.write(record.value + b"\n")
                    sys.stdout.buffer.flush()
                    if (shown := shown + 1) == count:
                        return

    asyncio.run(show())
