"""Files as data frames, databases, Spark and spreadsheets write them."""

import gzip
import json
import tracemalloc
from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pytest
from typer.testing import CliRunner

from schemas.catalogue import Item, User
from schemas.errors import StreamrecError
from schemas.limits import MAX_RECORD_BYTES
from stream_app.cli.main import app
from stream_app.ingest.records import FileReader, ReadOptions
from stream_app.settings.mapping import MappingSettings

TEN_AM = 1_709_287_200_000  # on 2024-03-01
MIDNIGHT = TEN_AM - 10 * 3_600_000


def rows(reader, *names):
    return [tuple(getattr(event, name) for name in names) for event in reader.events()]


def causes(reader):
    return {line: cause.example for cause in reader.tally.causes.values() for line in cause.lines}


@pytest.mark.parametrize(
    ("columns", "expected", "taken"),
    [
        ({"time": TEN_AM * 1000 + 123_456}, TEN_AM + 123, "time"),
        ({"time": TEN_AM * 10**6 + 123_456_789}, TEN_AM + 123, "time"),
        ({"date": 20240301}, MIDNIGHT, "date"),
        ({"date": "2024-03-01", "played_at": "2024-03-01 10:00:00"}, TEN_AM, "played_at"),
        ({"date": date(2024, 3, 1), "time": datetime(2024, 3, 1, 10)}, TEN_AM, "time"),
        ({"timestamp": TEN_AM // 1000, "eventTimeMs": TEN_AM + 5}, TEN_AM + 5, "eventTimeMs"),
        ({"event_date": "20240301", "event_ts": TEN_AM * 1000}, TEN_AM, "event_ts"),
        ({"date": date(2024, 3, 1), "time": time(10)}, TEN_AM, "date"),
        ({"Day": "Mar 1, 2024", "Time": "11:00 AM +01:00"}, TEN_AM, "Day"),
        # None of these is the event's time told more exactly.
        ({"date": "2024-03-01", "updated_at": "2024-03-01 10:00:00"}, MIDNIGHT, "date"),
        ({"date": "2024-03-01", "paid_at": "2024-03-09 10:00:00"}, MIDNIGHT, "date"),
        ({"date": "2024-03-01", "watch_time": "00:41:13"}, MIDNIGHT, "date"),
    ],
)
def test_the_most_exact_time_of_the_event_is_taken(in_every_format, columns, expected, taken):
    frame = pl.DataFrame([{"user": "u", "item": "a", **columns}])
    for reader in in_every_format(frame, type="click"):
        assert rows(reader, "timestamp") == [(expected,)]
        assert reader.tally.columns["timestamp"] == taken


def test_a_midnight_or_a_gap_in_the_first_rows_hides_no_exact_time(in_every_format):
    exact = ["2024-03-01 00:00:00", None, "2024-03-01 10:00:00"]
    frame = pl.DataFrame({"user": "u", "item": "a", "date": "2024-03-01", "played_at": exact})
    for reader in in_every_format(frame, type="play"):
        assert (rows(reader, "timestamp"), reader.tally.rejected) == ([(MIDNIGHT,), (TEN_AM,)], 1)


def test_equally_exact_times_that_differ_are_refused(read):
    text = "user,item,start_time,end_time\nu,a,2024-03-01 10:00:01,2024-03-01 10:03:01\n"
    with pytest.raises(StreamrecError, match="'start_time' and 'end_time' could each be"):
        rows(read(text, type="play"))


def test_a_date_and_a_time_of_day_are_chosen_by_number(read):
    columns = {"user_id": "1", "item_id": "2", "timestamp": "3", "time_of_day": "4"}
    reader = read("u;a;01.03.2024;10:00\nu;b;13.03.2024;soon\n", columns=columns, type="play")
    assert rows(reader, "timestamp") == [(TEN_AM,)]
    assert "time_of_day is not a time" in causes(reader)[2]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["11.0", "12", "", "1.2345678E7", "1e+05"], ["11", "12", "12345678", "100000"]),
        (["11.0", "1.10"], ["11.0", "1.10"]),
        (["11.0", "007"], ["11.0", "007"]),
        (["7", "1.23457E+11", "9007199254740993.0"], ["7"]),  # these two have lost digits
        (["a", "\\N", "NULL", "nan", "<NA>", "None"], ["a"]),
    ],
)
def test_ids_that_a_data_frame_or_a_database_wrote(read, written, expected):
    reader = read("user,item,time\n" + "".join(f"u,{each},5\n" for each in written), type="click")
    assert [event.item_id for event in reader.events()] == expected
    assert reader.tally.rejected == len(written) - len(expected)


def test_null_is_named_as_the_cause_and_is_no_text(read):
    reader = read("id\ttitle\tgenres\tcountry\n\\N\tA\t\t\n1\tNone\t\\N\tNA\n2\t\t\tDE\n")
    assert reader.items()[0] == Item("1", "None", attributes={"country": "NA"})
    assert causes(reader) == {2: r"item_id is a spelling of null: '\\N'"}


@pytest.mark.parametrize(
    "cell",
    [
        "['Folk', 'Hip Hop']",
        "['Folk' 'Hip Hop']",
        '["Folk","Hip Hop"]',
        "[Folk, Hip Hop]",
        '{Folk,"Hip Hop"}',
        "Folk|Hip Hop",
    ],
)
def test_a_list_in_a_cell(read, cell):
    frame = pl.DataFrame({"id": [1], "genres": [cell], "moods": [cell], "embedding": ["[1. -2.5]"]})
    labels = ["Folk", "Hip Hop"]
    assert read(frame.write_csv()).items() == [
        Item("1", None, labels, embedding=[1, -2.5], attributes={"moods": labels})
    ]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12,65", "5"], ["12,65", "5"]),
        (["555 123 4567", "5"], ["555 123 4567", "5"]),
        (["$1,299.50", "-0.5"], [1299.5, -0.5]),
        (["1,500", "2"], ["1,500", "2"]),
        (["4.125", "NA", "#DIV/0!"], [4.125, None, None]),
        (["Up | Down", "Left"], ["Up | Down", "Left"]),
    ],
)
def test_an_attribute_is_a_number_only_if_its_column_clearly_holds_numbers(read, cells, expected):
    items = read(pl.DataFrame({"id": range(len(cells)), "size": cells}).write_csv()).items()
    assert [item.field("size") for item in items] == expected


def test_between_semicolons_a_comma_is_the_decimal_mark(read):
    (first, second) = read("id;price;stock\n1;1.299,50;1.500\n2;5;2\n").items()
    assert (first.attributes, second.field("price")) == ({"price": 1299.5, "stock": "1.500"}, 5)


def test_parquets_own_types_become_attributes_or_are_named(tmp_path):
    columns = {"price": Decimal("19.90"), "since": date(2024, 3, 1), "picture": b"\xff\xd8"}
    frame = pl.DataFrame([{"id": b"a", **columns, "__index_level_0__": 0}])
    frame.with_columns(weight=pl.lit(0.1, pl.Float32)).write_parquet(tmp_path / "items")
    reader = FileReader(tmp_path / "items", ReadOptions())
    attributes = {"price": 19.9, "since": "2024-03-01", "weight": 0.1}
    assert reader.items() == [Item("a", attributes=attributes)]
    assert reader.tally.ignored == {"picture": 1, "__index_level_0__": 1}


def test_a_price_that_is_no_number_spoils_no_row_but_a_value_does(read):
    text = "user,item,time,price\nu,a,5,free\nu,b,5,$3.50\n"
    assert rows(reader := read(text, type="cart"), "value") == [(None,), (3.5,)]
    assert reader.tally.ignored == {"price": 1}
    assert rows(reader := read(text.replace("price", "value"), type="cart"), "value") == [(3.5,)]
    assert "value is not a number" in causes(reader)[2]


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        ("```csv\nid,title\n1,A\n2,B\n```\n", 0),
        ("| id | title |\n|---|:--|\n| 1 | A |\n| 2 | B |\n", 0),
        (" id | title\n----+------\n 1 | A\n 2 | B\n(2 rows)\n", 1),
        ("id,title\n1,A\n\ufeffid,title\n2,B\nTotal,2\n", 1),
        ("id;title\n1;A\nSubtotal;\n2;B\nGrand Total:;2 items\n", 2),
    ],
)
def test_no_header_fence_or_total_becomes_an_item(read, text, skipped):
    assert (reader := read(text)).items() == [Item("1", "A"), Item("2", "B")]
    assert (reader.tally.rejected, reader.tally.skipped["a totals row"]) == (0, skipped)


def test_an_item_may_be_called_total(read):
    assert len(read("id,title\ntotal,Total Recall\n2,Total\n").items()) == 2


@pytest.mark.parametrize(
    ("text", "header", "ids"),
    [
        ("Artikel,Titel\n1,A\n2,B\n", None, ["1", "2"]),
        ("code,label\nA1,A\nB2,B\n", None, ["A1", "B2"]),
        ("sku,label\nx,A\n", None, ["x"]),
        ("Catalogue\nArtikel,Titel\n1,A\n", None, ["1"]),
        ("x,Toy Story\ny,Toy Story 2\n", None, ["x", "y"]),
        ("_c0,_c1\n1,A\n", None, ["1"]),
        ("x1,Heat\nx2,1984\n", None, ["x1", "x2"]),
        ("code,label\nx,A\n", True, ["x"]),
        ("x,A\n2,B\n", False, ["x", "2"]),
        ("1::Up, Again::A|B|C|D\n2::Down::A|B|C|D|E\n", None, ["1", "2"]),
    ],
)
def test_numbered_columns_with_an_unknown_header_or_none(read, text, header, ids):
    reader = read(text, columns={"item_id": "1", "title": "2"}, header=header)
    assert [item.item_id for item in reader.items()] == ids


def test_recboles_typed_headers(read):
    events = read("user_id:token\titem_id:token\ttimestamp:float\n1\t10\t5\n", type="click")
    assert rows(events, "user_id", "item_id", "timestamp") == [("1", "10", 5000)]
    assert list(read("user_id:token\tage:token\n1\t24\n").users()) == [User("1", {"age": "24"})]
    items = read("item_id:token\tgenre:token_seq\n10\tDrama Comedy\n").items()
    assert items == [Item("10", categories=["Drama", "Comedy"])]


@pytest.mark.parametrize("separator", [" ", "   ", "::"])
@pytest.mark.parametrize("columns", [{}, {"user_id": "1", "item_id": "2", "timestamp": "3"}])
def test_spaces_or_double_colons_between_cells(read, separator, columns):
    text = ("" if columns else "user item time\n") + "1 10 5\n1 11 6\n"
    reader = read(text.replace(" ", separator), columns=columns, type="click")
    assert rows(reader, "item_id", "timestamp") == [("10", 5000), ("11", 6000)]


@pytest.mark.parametrize(
    "titles",
    [
        ['"Open quote only', "Second", 'A single, 12"', "Fourth"],
        ["First", '"Open quote only', "Third"],
        ['"Heroes" (live)', '"', "Third", '"'],
    ],
)
@pytest.mark.parametrize("row", ["{}\t{}\tnews\n", "{}\t{}\n", "{}|{}|news\n"])
def test_a_bare_quote_swallows_no_rows(read, titles, row):
    text = row.format("id", "title") + "".join(row.format(*own) for own in enumerate(titles))
    assert [item.title for item in read(text).items()] == titles


def test_a_tsv_that_is_properly_quoted_keeps_its_line_breaks_and_tabs(read):
    titles = ['Say "hi"', "One\nTwo", "Tab\there", "One\n\nTwo\tThree"]
    frame = pl.DataFrame({"id": range(4), "title": titles, "genre": "news"})
    reader = read(frame.write_csv(separator="\t") + "\tNo id\tnews\n")
    assert [item.title for item in reader.items()] == titles
    assert list(causes(reader)) == [9]


@pytest.mark.parametrize(
    ("name", "start", "piece", "cause"),
    [
        ("file.csv.gz", "id,title\n1,", '"a\n",', "line 2 opens a quote"),
        ("file.json.gz", '[{"id": [', "1,\n", "line 1 begins no valid JSON"),
    ],
)
def test_a_record_of_many_lines_is_refused_at_the_size_limit(read, name, start, piece, cause):
    reader = read(gzip.compress((start + piece * 10 * MAX_RECORD_BYTES).encode(), 1), name)
    tracemalloc.start()
    try:
        with pytest.raises(StreamrecError, match=cause):
            reader.items()
        assert tracemalloc.get_traced_memory()[1] < 30 * MAX_RECORD_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda records: f"```json\n{json.dumps(records, indent=1)}\n```\n",
        lambda records: json.dumps(records, indent=1),
        lambda records: "".join(map(json.dumps, records)),
        lambda records: "\n".join(json.dumps(each, indent=1) for each in records),
        lambda records: "\n".join(map(json.dumps, records)),
    ],
)
def test_json_in_any_layout_and_under_any_name(read, write):
    # Together they are several times the window that is read at once.
    records = [{"id": 10**20 + n, "title": "]}{", "x": {"y": "é" * 20_000}} for n in range(12)]
    records[3]["title"] = float("nan")
    items = read(write(records), "export-0001").items()
    assert items == [Item(str(10**20 + n), None if n == 3 else "]}{") for n in range(12)]


def test_a_folder_is_read_without_its_markers_and_with_its_partitions(tmp_path):
    for kind, item in (("click", "a"), ("play", "b")):
        (part := tmp_path / f"type={kind}/user_id=a%2Fb/date=2024-02-01").mkdir(parents=True)
        pl.DataFrame({"item": [item], "at": TEN_AM}).write_parquet(part / "part-0.parquet")
        (part / ".part-0.parquet.crc").write_text("crc")
    (part / "part-1.csv").write_text("item,at\nc,soon\n")
    (part / "part-2.csv.gz").write_bytes(gzip.compress(b""))
    (tmp_path / "_SUCCESS").write_text("{}")
    for pattern in (tmp_path, tmp_path / "*", f"file://{tmp_path}"):
        reader = FileReader(pattern, ReadOptions(columns={"timestamp": "at"}))
        assert rows(reader, "user_id", "item_id", "label", "timestamp") == [
            ("a/b", "a", "click", TEN_AM),
            ("a/b", "b", "play", TEN_AM),
        ]
        assert [cause.file for cause in reader.tally.causes.values()] == [f"{part}/part-1.csv"]
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log/0.json").write_text("{}")
    with pytest.raises(StreamrecError, match="keeps deleted rows"):
        FileReader(tmp_path, ReadOptions())


def test_a_list_in_parquet_or_in_a_cell_gives_an_event_for_each_element(in_every_format):
    plays = [{"sku": sku, "at": datetime(2024, 3, 1, 10, tzinfo=UTC)} for sku in "ab"]
    cell = json.dumps(plays, default=str).replace('"', '""')
    mapping = MappingSettings(each="plays", item_id="sku", timestamp="at").compiled()
    frame, text = pl.DataFrame([{"user": "u", "plays": plays}]), f'user,plays\nu,"{cell}"\n'
    for reader in in_every_format(frame, text, mapping=mapping, type="play"):
        assert rows(reader, "user_id", "item_id", "timestamp") == [
            ("u", sku, TEN_AM) for sku in "ab"
        ]
        assert not reader.tally.ignored


@pytest.mark.parametrize("cell", ["00:41:13", "41:13", "0 days 00:41:13.000", "PT41M13S"])
def test_one_users_history_with_durations_as_on_a_clock(read, cell):
    reader = read(
        f"Title,Start Time,Duration\nUp,2024-03-01 10:00:00,{cell}\n",
        columns={"item_id": "Title", "watch_ms": "Duration"},
        constants={"user_id": "ann", "type": "play", "context.device": "tv"},
    )
    assert rows(reader, "user_id", "item_id", "timestamp", "watch_ms", "context") == [
        ("ann", "Up", TEN_AM, 2_473_000, {"device": "tv"})
    ]


def test_an_import_names_its_columns_and_fails_only_if_every_file_is_skipped(tmp_path):
    (config := tmp_path / "own.toml").write_text('[mapping.types]\nTap = "click"')
    for name in ("Page", "Tap"):
        (tmp_path / f"{name}.csv").write_text(f"uid,item,event,time\nu,a,{name},5\n")

    def run(pattern):
        arguments = ["import", f"{tmp_path}/{pattern}", "--dry-run", f"--config={config}"]
        return CliRunner().invoke(app, arguments)

    done = run("*.csv")
    assert done.exit_code == 0
    assert "took user_id from 'uid', item_id from 'item', type from 'event'" in done.stderr
    assert "every row was skipped, 1 of them as 'Page'" in str(run("Page.csv").exception)
