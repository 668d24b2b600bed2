"""Writing the store out."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_app.cli.options import STORE, with_settings

if TYPE_CHECKING:
    from stream_app.settings import Settings


@with_settings(*STORE)
def export(
    settings: Settings, folder: Annotated[Path, typer.Argument(help="A new or empty folder.")]
) -> None:
    """Write the events, items and users as Parquet files, which `import` reads back."""
    from stream_app.cli.output import printable, progress_bars
    from stream_app.operations.export import export
    from stream_app.store.stores import Stores

    with progress_bars() as progress:
        counts = export(Stores(settings), folder, progress)
    written = f"{counts['events']:,} events, {counts['items']:,} items"
    print(printable(f"Wrote {written} and {counts['users']:,} users' profiles to {folder}."))
