import pytest

from stream_app.ingest.records import FileReader, ReadOptions


@pytest.fixture
def read(tmp_path):
    def reader(content, name="file.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return FileReader(tmp_path / name, ReadOptions(**options))

    return reader


@pytest.fixture
def in_every_format(tmp_path):
    def readers(frame, text=None, **options):
        """`text` is the CSV of a frame with lists or structs, which polars does not write."""
        (tmp_path / "file.csv").write_text(text or frame.write_csv())
        frame.write_ndjson(tmp_path / "file.jsonl")
        frame.write_parquet(tmp_path / "file.parquet")
        return [
            FileReader(tmp_path / f"file.{suffix}", ReadOptions(**options))
            for suffix in ("csv", "jsonl", "parquet")
        ]

    return readers
