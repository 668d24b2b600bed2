"""Globs, compression, URLs, the mapping and the summary."""

import bz2
import gzip
import lzma
import zipfile
from datetime import UTC, datetime

import fsspec
import polars as pl
import pytest
from fsspec.compression import compr

from schemas.errors import StreamrecError
from stream_app.ingest import records
from stream_app.ingest.files import find_files
from stream_app.ingest.records import FileReader, ReadOptions
from stream_app.settings.mapping import MappingSettings
from tests.ingest.test_files import EXPECTED, TEXT
from tests.support.servers import free_port


def events_of(file, **options):
    return list(FileReader(file, ReadOptions(**options)).events())


@pytest.mark.parametrize("suffix", ["gz", "GZ", "bz2", "xz", "zst", "zip"])
def test_a_compressed_file_reads_like_a_plain_one_and_a_truncated_one_is_refused(tmp_path, suffix):
    path = tmp_path / f"events.csv.{suffix}"
    if suffix == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("export/events.csv", TEXT)
            archive.writestr("__MACOSX/._events.csv", "")
    elif suffix == "zst":
        with path.open("wb") as raw, compr["zstd"](raw, mode="wb") as packed:
            packed.write(TEXT.encode())
    else:
        path.write_bytes(
            {"gz": gzip, "bz2": bz2, "xz": lzma}[suffix.lower()].compress(TEXT.encode())
        )
    assert events_of(path) == EXPECTED
    for damaged in (path.read_bytes()[:-12], TEXT.encode()):
        path.write_bytes(damaged)
        with pytest.raises(StreamrecError, match="cannot be decompressed"):
            events_of(path)


def test_globs_and_urls_find_files_in_the_order_of_their_names(tmp_path):
    for name in ("b.csv", "a.csv", "odd[1].csv"):
        (tmp_path / name).write_text(TEXT)
    assert [
        each.name[-5:]
        for each in find_files(tmp_path / "?.csv") + find_files(tmp_path / "odd[1].csv")
    ] == ["a.csv", "b.csv", "].csv"]
    with fsspec.open(f"memory://{tmp_path}/events.parquet", "wb") as remote:
        pl.read_csv(TEXT.encode(), infer_schema=False).write_parquet(remote)
    assert events_of(f"memory://{tmp_path}/*.parquet") == EXPECTED
    with pytest.raises(StreamrecError, match="no file matches"):
        find_files(tmp_path / "*.tsv")
    with pytest.raises(StreamrecError, match="cannot be opened") as refusal:
        events_of(f"http://me:hush@127.0.0.1:{free_port()}/events.csv?signature=hush")
    assert "hush" not in str(refusal.value)


def test_the_mapping_reads_nested_parquet_and_flat_csv(tmp_path):
    mapping = MappingSettings(
        user_id="who.id,guest",
        item_id="what.sku",
        type="name",
        timestamp="who.at",
        types={"Tap": "click"},
    )
    times = [datetime(2026, 1, day, tzinfo=UTC) for day in (2, 13, 14)]
    who = [{"id": user, "at": at} for user, at in zip(["007", None, "9"], times, strict=True)]
    frame = pl.DataFrame(
        {
            "name": ["Tap", "play", "Other"],
            "guest": ["x", "8", "x"],
            "who": who,
            "what": [{"sku": each} for each in ("a", "b c", "d")],
        }
    )
    frame.write_parquet(tmp_path / "events.parquet")
    frame.unnest("who", "what", separator=".").write_csv(tmp_path / "events.csv")
    for name in ("events.parquet", "events.csv"):
        assert events_of(tmp_path / name, mapping=mapping.compiled()) == EXPECTED


def test_identical_rows_are_numbered_across_chunks(tmp_path, monkeypatch):
    (tmp_path / "plays.csv").write_text(
        "user,item,type,date\n" + "".join(f"u,{each},play,2026-01-02\n" for each in "aabcaabda")
    )
    whole = events_of(tmp_path / "plays.csv")
    assert [(each.event_id or "-1-").split("-")[1] for each in whole] == list("121134215")
    monkeypatch.setattr(records, "_NUMBERED_AT_ONCE", 2)
    assert events_of(tmp_path / "plays.csv") == whole


@pytest.mark.parametrize("name", ["events.csv", "events.jsonl"])
def test_a_huge_line_costs_only_its_own_row(tmp_path, name):
    frame = pl.read_csv(TEXT.encode(), infer_schema=False)
    *before, last = (
        frame.write_csv() if name.endswith("csv") else frame.write_ndjson()
    ).splitlines()
    (tmp_path / name).write_text("\n".join([*before, '"u",' * 10**6, last]))
    reader = FileReader(tmp_path / name, ReadOptions())
    assert (list(reader.events()), reader.tally.rejected) == (EXPECTED, 1)


def test_a_dry_run_counts_by_type_and_cause_and_stores_nothing(site):
    rows = [
        "007,a,click,1",
        f"{'9' * 20},b,play,2",
        *(f"u,a,buy{n},3" for n in range(7)),
        "u,,click,4",
    ]
    file = site.write("events.csv", "\n".join(["user,item,type,time", *rows]))
    done = site.attempt("import", file, "--dry-run")
    assert "would read 2 events (1 click, 1 play), 8 rejected" in done.stdout
    assert "rejected 7: line 4 (also 5, 6, 7, 8, ...): type is not one of" in done.stderr
    assert "rejected 1: line 11: a click event needs an item_id" in done.stderr
    assert not (site.folder / "home").exists()
    site.run("import", file)
    assert [each["sequence"] for each in site.json("recommend", "007", "9" * 20, "7")] == [1, 1, 0]
