"""Commands on the records that the worker refused."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from schemas.errors import StreamrecError
from stream_app.cli import options
from stream_app.cli.options import KAFKA, with_settings

if TYPE_CHECKING:
    from schemas.dead_letter import DeadLetter
    from stream_app.settings import Settings

CauseFlag = Annotated[str, typer.Option(help="Only those whose cause has this text.")]
_SHOWN_CHARACTERS = 80


def _letters(settings: Settings, cause: str, count: int | None) -> list[DeadLetter]:
    import asyncio
    from contextlib import aclosing

    from stream_app.kafka.dead_letters import stored_letters

    async def collect() -> list[DeadLetter]:
        found = []
        async with aclosing(stored_letters(settings)) as letters:
            async for letter in letters:
                found += [letter] if cause in letter.cause else []
                if len(found) == count:
                    break
        return found

    return asyncio.run(collect())


@with_settings(*KAFKA)
def list_letters(
    settings: Settings,
    cause: CauseFlag = "",
    count: Annotated[int | None, typer.Option(min=1, help="Stop after so many.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """List the dead letters, each with its source, cause and payload."""
    from stream_app.cli.output import note, print_json, print_table

    letters = _letters(settings, cause, count)
    if as_json:
        print_json(letters)
    elif letters:
        rows = (
            (e.topic, e.partition, e.offset, e.cause, e.payload[:_SHOWN_CHARACTERS])
            for e in letters
        )
        print_table(None, ["topic", "partition", "offset", "cause", "payload"], rows)
    else:
        note("There are no dead letters.")


@with_settings(*KAFKA)
def resend(
    settings: Settings,
    file: Annotated[
        Path | None, typer.Option(help="Lines of `list --json`, with their payloads mended.")
    ] = None,
    cause: CauseFlag = "",
    dry_run: options.DryRunFlag = False,
) -> None:
    """Send the records that are valid now to their topics again, as after mending the mapping."""
    import asyncio

    import msgspec

    from schemas.dead_letter import DeadLetter
    from stream_app.kafka import dead_letters

    try:
        given = (
            msgspec.json.Decoder(DeadLetter).decode_lines(file.read_text(options.UTF_8))
            if file
            else None
        )
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StreamrecError(f"{file} does not hold dead letters: {error}") from None
    letters = (
        _letters(settings, cause, None) if given is None else [e for e in given if cause in e.cause]
    )
    outcomes = asyncio.run(dead_letters.resend(settings, letters, dry_run))
    sent = f"{'Would send' if dry_run else 'Sent'} {outcomes.pop('sent', 0):,} records"
    print("; ".join([sent, *(f"{count:,} {why}" for why, count in outcomes.items())]) + ".")
