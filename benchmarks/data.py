"""The public data sets, from STREAMREC_DATA_DIR."""

import os
from itertools import compress
from pathlib import Path

import polars as pl

from engine.log import EVENT_COLUMNS, Log
from schemas.catalogue import Item
from schemas.event_types import EventType
from stream_app.ingest.records import FileReader, ReadOptions

FOLDER = Path(os.environ.get("STREAMREC_DATA_DIR", "../shared/data"))
KUAIRAND_VALIDATION_MS, KUAIRAND_TEST_MS = 1651507200000, 1651680000000
TAOBAO_MS = 1511539200000, 1512316800000
_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
).split()


def _events(frame: pl.DataFrame) -> pl.DataFrame:
    numbers = {kind.label: int(kind) for kind in EventType}
    frame = frame.with_columns(pl.col("type").replace_strict(numbers, return_dtype=pl.Int8))
    return pl.concat([EVENT_COLUMNS.to_frame(), frame], how="diagonal_relaxed").cast(EVENT_COLUMNS)


def _reader(name: str) -> FileReader:
    return FileReader(FOLDER / name, ReadOptions())


def sequences(name: str, without_last: int, attributes: bool = False) -> Log:
    """A `sequences.txt` as clicks in order, as `import --in-order` would store them."""
    lines = [line.split() for line in (FOLDER / name / "sequences.txt").read_text().splitlines()]
    rows = [(user, item) for user, *items in lines for item in items[: len(items) - without_last]]
    frame = pl.DataFrame(rows, ["user_id", "item_id"], orient="row")
    items = _reader(f"{name}/items.parquet").items() if attributes else []
    return Log(_events(frame.with_columns(type=pl.lit("click"), timestamp=0)), items)


def timed(name: str, before_ms: int | None = None) -> Log:
    """`ml-1m` or `kuairand`, with its items and users."""
    files = [FOLDER / name / f"{part}.parquet" for part in ("history", "events")]
    frame = pl.concat([pl.read_parquet(file) for file in files if file.exists()], how="diagonal")
    frame = frame.filter(pl.col("timestamp") < before_ms) if before_ms else frame
    items = _reader(f"{name}/items.parquet").items()
    users = _reader(f"{name}/users.parquet").users()
    return Log(_events(frame), items, list(users))


def real_log(name: str) -> Log:
    """`lastfm-1k`, `globo` or `taobao` in order, with one event for each user and time."""
    if name == "taobao":
        frame, items = _taobao({"fav": "favourite"})
    else:
        frame = pl.read_parquet(FOLDER / name / "events.parquet")
        frame = frame.select(each for each in frame.columns if each in EVENT_COLUMNS)
        has_items = (FOLDER / name / "items.parquet").exists()
        items = _reader(f"{name}/items.parquet").items() if has_items else []
    frame = frame.unique(["user_id", "timestamp"], keep="first", maintain_order=True)
    return Log(_events(frame.sort("timestamp", maintain_order=True)), items)


def _taobao(types: dict[str, str]) -> tuple[pl.DataFrame, list[Item]]:
    names = ["user_id", "item_id", "category", "type", "timestamp"]
    rows = pl.read_csv(
        FOLDER / "taobao/UserBehavior.csv.gz",
        has_header=False,
        new_columns=names,
        infer_schema=False,
    ).with_columns(
        timestamp=pl.col("timestamp").cast(pl.Int64) * 1000,
        type=pl.col("type").replace_strict(types, default="click"),
    )
    rows = rows.filter(pl.col("timestamp").is_between(*TAOBAO_MS))
    categories = dict(rows.select("item_id", "category").iter_rows())
    return rows.drop("category"), [Item(each, None, [own]) for each, own in categories.items()]


def taobao_with_purchases() -> Log:
    frame, items = _taobao({"fav": "favourite", "cart": "cart", "buy": "purchase"})
    return Log(_events(frame.sort("timestamp", maintain_order=True)), items)


def globo_with_context() -> Log:
    frame = pl.read_parquet(FOLDER / "globo/events.parquet").sort("timestamp", maintain_order=True)
    frame = frame.unique(["user_id", "timestamp"], keep="first", maintain_order=True)
    context = pl.struct(pl.col("device", "region", "referrer").cast(pl.String)).struct.json_encode()
    return Log(_events(frame.select("user_id", "item_id", "type", "timestamp", context=context)))


def beauty_with_titles(without_last: int) -> Log:
    log = sequences("amazon-beauty", without_last, attributes=True)
    titles = {each.item_id: each.title for each in _reader("amazon-beauty/titles.parquet").items()}
    return Log(
        log.events, [item.updated({"title": titles.get(item.item_id)}) for item in log.items]
    )


def movielens_100k(with_dislikes: bool) -> Log:
    """Ratings of 5 are favourites, and the others clicks or, below 3, dislikes."""
    names = ["user_id", "item_id", "rating", "timestamp"]
    rows = pl.read_csv(
        FOLDER / "ml-100k/u.data", separator="\t", has_header=False, new_columns=names
    )
    types = {5: "favourite"} | ({1: "dislike", 2: "dislike"} if with_dislikes else {})
    rows = rows.with_columns(
        type=pl.col("rating").replace_strict(types, default="click"),
        timestamp=pl.col("timestamp") * 1000,
    )
    films = [
        line.split("|") for line in (FOLDER / "ml-100k/u.item").read_text("latin-1").splitlines()
    ]
    items = [Item(film[0], film[1], list(compress(_GENRES, map(int, film[5:])))) for film in films]
    return Log(_events(rows.drop("rating").sort("timestamp", maintain_order=True)), items)


def sessions(file: str) -> list[list[str]]:
    """Diginetica's `train` or `test`."""
    lines = (FOLDER / "diginetica" / f"{file}.txt").read_text().splitlines()
    return [line.split()[1:] for line in lines]


def clicks_in_order(sequences: list[list[str]]) -> Log:
    rows = [(str(user), item) for user, items in enumerate(sequences) for item in items]
    frame = pl.DataFrame(rows, ["user_id", "item_id"], orient="row")
    return Log(_events(frame.with_columns(type=pl.lit("click"), timestamp=0)))
