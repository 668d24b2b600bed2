"""Results go to stdout; notes and progress to stderr. Users' text is never read as markup."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec
from rich.console import Console, RenderableType
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_UNWRAPPED_WIDTH = 10_000


def printable(value: object) -> str:
    """With control characters spelled out, so that none reaches the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(values: Iterable[object]) -> None:
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(values))
    sys.stdout.buffer.flush()


def table(title: str | None, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Columns that are empty in every row are left out."""
    rows = list(rows)
    shown = [n for n in range(len(header)) if not rows or any(row[n] is not None for row in rows)]
    built = Table(title=title and printable(title), title_justify="left", box=None, pad_edge=False)
    built.min_width = len(title or "")
    for column in shown:
        built.add_column(header[column], overflow="fold")
    for row in rows:
        built.add_row(*(_cell(row[column]) for column in shown))
    return built


def print_table(title: str | None, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    show(table(title, header, rows))


def show(renderable: RenderableType) -> None:
    """Only a terminal gets wrapped lines."""
    plain = Console(markup=False, emoji=False, highlight=False, width=_UNWRAPPED_WIDTH)
    (out if out.is_terminal else plain).print(renderable)


def time_text(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S")


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else printable(value)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, float], None]]:
    """A bar for each stage in a terminal. Elsewhere, a line for every quarter of a slow stage."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    tasks: dict[str, TaskID] = {}
    with Progress(
        *columns, console=err, disable=not err.is_terminal, redirect_stdout=False
    ) as bars:

        def report(stage: str, done: float) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(printable(stage), total=1)
            task = bars.tasks[tasks[stage]]
            if (
                not err.is_terminal
                and int(4 * done) > int(4 * task.completed)
                and (task.elapsed or 0) > 3
            ):
                note(f"{stage}: {done:.0%}")
            bars.update(task.id, completed=done)

        yield report
