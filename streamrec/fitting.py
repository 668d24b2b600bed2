import warnings
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Protocol

import polars as pl

from engine.config import configure
from engine.training.progress import silent
from schemas.errors import StreamrecError
from stream_app.ingest.columns import Kind
from stream_app.ingest.importer import import_file
from stream_app.ingest.records import FileReader, ReadOptions
from stream_app.operations.rollout import Rollout
from stream_app.settings import settings_of
from stream_app.settings.mapping import compiled_mappings
from stream_app.store.stores import Stores
from streamrec.model import Model


class PandasFrame(Protocol):
    def items(self) -> Any: ...


Data = pl.DataFrame | PandasFrame | str | PathLike[str]
"""A polars or pandas data frame, or anything that `streamrec import` reads."""


def fit(
    events: Data,
    items: Data | None = None,
    users: Data | None = None,
    *,
    preset: Literal["quick", "default", "best"] = "quick",
    overrides: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    type: str | None = None,
    in_order: bool = False,
    **settings: Any,
) -> Model:
    """Stores the data, trains a model on it, and returns that.

    `overrides` has the keys of `train --set`. `columns`, `type` and `in_order` are `import`'s flags
    for the events. Other keywords are settings, and neither the environment nor a settings file is
    read. With `home`, the store stays in that folder, where `streamrec up` can serve it.
    """
    from stream_app.trainer.training import train_version  # only now, since PyTorch takes seconds

    config = configure(preset, overrides or {})
    folder = None if "home" in settings else TemporaryDirectory(prefix="streamrec-")
    own = settings_of({"home": folder and folder.name} | settings)
    stores, mappings = Stores(own, create=True), compiled_mappings(own.mapping, own.event_types)
    options = ReadOptions(
        mapping=mappings[0],
        types=own.event_types,
        item_mapping=mappings[1],
        user_mapping=mappings[2],
    )
    time_ms = 0 if in_order else None
    _store(
        stores,
        events,
        "events",
        replace(options, columns=columns or {}, type=type, default_time_ms=time_ms),
    )
    if items is not None:
        _store(stores, items, "items", options)
    if users is not None:
        _store(stores, users, "users", options)
    Rollout(stores).promote(train_version(own.home, stores, config, silent))
    return Model(own, stores, folder)


def _store(stores: Stores, data: Data, kind: Kind, options: ReadOptions) -> None:
    """A frame goes through a file, so that its columns and values are read as a file's are."""
    with TemporaryDirectory() as folder:
        if isinstance(data, str | PathLike):
            path = fspath(data)
        else:
            _as_polars(data).write_parquet(path := str(Path(folder) / kind))
        try:
            import_file(stores, reader := FileReader(path, options), kind)
        except StreamrecError as error:
            raise StreamrecError(str(error).replace(f"{folder}/", "")) from None
    if rejected := reader.tally.rejected:
        cause = reader.tally.first_rejection
        warnings.warn(f"{rejected:,} rows of the {kind} were rejected; {cause}", stacklevel=3)


def _as_polars(frame: pl.DataFrame | PandasFrame) -> pl.DataFrame:
    """`polars.from_pandas` would need pyarrow, which pandas itself does not."""
    if isinstance(frame, pl.DataFrame):
        return frame
    return pl.DataFrame(
        [
            pl.Series(
                str(name), column.astype(object).where(column.notna(), None).tolist(), strict=False
            )
            for name, column in frame.items()
        ]
    )
