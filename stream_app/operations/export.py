"""Writes the store as Parquet files, which `import` reads back."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import batched
from operator import attrgetter
from pathlib import Path
from typing import Any

import polars as pl

from engine.training.progress import Progress
from schemas.catalogue import Item
from schemas.errors import StreamrecError
from schemas.event import Event
from stream_app.store.dialects import as_json
from stream_app.store.sent_events import sent_events
from stream_app.store.stores import Stores

_EVENTS_IN_A_FILE, _RECORDS_IN_A_FILE, _USERS_AT_ONCE = 500_000, 50_000, 5000
_EXACT_FLOATS = 2**53
_Columns = dict[str, pl.DataType]
_TEXT, _WHOLE, _NUMBER = pl.String(), pl.Int64(), pl.Float64()

_EVENT_COLUMNS: _Columns = {
    **dict.fromkeys(("user_id", "item_id", "type"), _TEXT),
    "timestamp": pl.Datetime("ms", "UTC"),
    "event_id": _TEXT,
    **dict.fromkeys(("watch_ms", "duration_ms"), _WHOLE),
    "value": _NUMBER,
    **dict.fromkeys(("context", "surface", "list_id", "previous_id"), _TEXT),
}
_ITEM_COLUMNS: _Columns = {
    **dict.fromkeys(("item_id", "title"), _TEXT),
    "categories": pl.List(_TEXT),
    "creator": _TEXT,
    "duration_ms": _WHOLE,
    "available": pl.Boolean(),
    **dict.fromkeys(("restrictions", "description"), _TEXT),
    "embedding": pl.List(_NUMBER),
}
_ATTRIBUTE_TYPES = {
    str: _TEXT,
    int: _WHOLE,
    float: _NUMBER,
    bool: pl.Boolean(),
    list: pl.List(_TEXT),
}


def export(stores: Stores, folder: Path, progress: Progress) -> Counter[str]:
    """Returns how many of each kind it wrote. The folder appears only once it is complete."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise StreamrecError(f"{folder} is not an empty folder")
    unfinished = folder.resolve().with_name(f"{folder.resolve().name}.unfinished")
    if unfinished.exists():
        raise StreamrecError(f"{unfinished} is from an export that has not finished: delete it")
    counts = Counter(
        events=_write(unfinished / "events", _event_frames(stores, progress), _EVENT_COLUMNS),
        items=_write(unfinished / "items", _item_frames(stores), _ITEM_COLUMNS),
        users=_write(unfinished / "users", _user_frames(stores), {"user_id": _TEXT}),
    )
    if blocked := stores.catalogue.blocked():
        (unfinished / "blocked.txt").write_text("".join(f"{each}\n" for each in blocked), "utf-8")
    unfinished.replace(folder.resolve())
    return counts


def _write(folder: Path, frames: Iterable[pl.DataFrame], columns: _Columns) -> int:
    folder.mkdir(parents=True)
    rows = 0
    for number, frame in enumerate(frames):
        frame.write_parquet(folder / f"part-{number:05}.parquet")
        rows += len(frame)
    if not rows:
        pl.DataFrame(schema=columns).write_parquet(folder / "part-00000.parquet")
    return rows


def _event_frames(stores: Stores, progress: Progress) -> Iterator[pl.DataFrame]:
    def report(done: float) -> None:
        progress("Exporting events", done)

    for events in sent_events(stores, _EVENTS_IN_A_FILE, report):
        values: Mapping[str, Callable[[Event], Any]] = {
            "item_id": lambda event: event.item_id or None,
            "type": lambda event: event.label,
            "context": lambda event: as_json(event.context) if event.context else None,
        }
        columns = {
            name: list(map(values.get(name) or attrgetter(name), events)) for name in _EVENT_COLUMNS
        }
        frame = pl.DataFrame(columns, _EVENT_COLUMNS | {"timestamp": _WHOLE})
        yield frame.cast({"timestamp": _EVENT_COLUMNS["timestamp"]})


def _item_frames(stores: Stores) -> Iterator[pl.DataFrame]:
    records = (each.record for page in stores.catalogue.changes(0) for each in page if each.record)
    for items in batched(records, _RECORDS_IN_A_FILE):
        latest = {item.item_id: item for item in items}.values()
        for columns, own in _by_attribute_types(latest):
            rows = [
                item.to_message()
                | {"available": item.available}
                | {"restrictions": as_json(item.restrictions) if item.restrictions else None}
                for item in own
            ]
            yield _frame(rows, _ITEM_COLUMNS | columns)


def _by_attribute_types(items: Iterable[Item]) -> list[tuple[_Columns, list[Item]]]:
    """A column has one type, so items that disagree on an attribute's go into separate files."""
    groups: list[tuple[_Columns, list[Item]]] = []
    for item in items:
        own = {name: _attribute_type(value) for name, value in item.attributes.items()}
        for columns, members in groups:
            if all(columns.get(name, kind) == kind for name, kind in own.items()):
                columns |= own
                members.append(item)
                break
        else:
            groups.append((own, [item]))
    for columns, members in groups:
        for name in (name for name, kind in columns.items() if kind == _NUMBER):
            if not any(isinstance(item.attributes.get(name), float) for item in members):
                columns[name] = _WHOLE
    return groups


def _attribute_type(value: object) -> pl.DataType:
    """A whole number can share a column with fractions, if a float holds it exactly."""
    fits_a_float = type(value) is int and abs(value) < _EXACT_FLOATS
    return _NUMBER if fits_a_float else _ATTRIBUTE_TYPES[type(value)]


def _user_frames(stores: Stores) -> Iterator[pl.DataFrame]:
    profiles = (user for page in stores.catalogue.all_users(_USERS_AT_ONCE) for user in page)
    for users in batched(profiles, _RECORDS_IN_A_FILE):
        rows = [user.to_fields() for user in users]
        yield _frame(rows, {name: _TEXT for row in rows for name in row})


def _frame(rows: Sequence[Mapping[str, Any]], columns: _Columns) -> pl.DataFrame:
    values = {name: [row.get(name) for row in rows] for name in columns}
    return pl.DataFrame(values, columns)
