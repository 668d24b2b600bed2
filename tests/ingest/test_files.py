import re
from datetime import UTC, datetime

import polars as pl
import pytest

from schemas.catalogue import Item, User
from schemas.errors import StreamrecError
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.ingest.importer import import_file, store_events
from stream_app.ingest.records import FileReader, ReadOptions

JAN_2, JAN_13 = 1_767_312_000_000, 1_768_262_400_000
EXPECTED = [Event("007", "a", EventType.CLICK, JAN_2), Event("8", "b c", EventType.PLAY, JAN_13)]
CLEAN = "user_id,item_id,type,timestamp\n007,a,click,{}\n8,b c,play,{}\n"
TEXT = CLEAN.format(JAN_2, JAN_13)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        *(TEXT.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        *(TEXT.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n,,,\n", ",\n")),
        *(re.sub(r"[^,\n]+", r'"\g<0>"', TEXT).replace(",", each) for each in ",;\t "),
        "\ufeff" + TEXT,
        "Export of users, items\n\n" + TEXT,
        "sep=;\n" + TEXT.replace(",", ";"),
        TEXT.replace("user_id,item_id,type", "User ID,itemId,Event Type").replace("play", "PLAY"),
        TEXT.replace("\n8", "\nuser_id,item_id,type,timestamp\n8"),
        CLEAN.format("2026-01-02", "2026-01-13 00:00:00 UTC"),
        CLEAN.format("02/01/2026", "13/01/2026"),
        CLEAN.format("1/2/2026 12:00 AM", "1/13/26"),
        CLEAN.format("02.01.2026 01:00 +0100", "13.01.2026"),
        CLEAN.format('"Jan 2, 2026"', "2026/01/13"),
        CLEAN.format("20260102", "20260113000000"),
        CLEAN.format('"1,767,312,000"', "1.768262400e9"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    reader = read(content)
    assert list(reader.events()) == EXPECTED
    assert reader.tally.rejected == 0


def test_json_lines_and_parquet_read_alike(read, tmp_path):
    frame = pl.DataFrame(
        {
            "userId": ["007", "8"],
            "item_id": ["a", "b c"],
            "type": pl.Series(["click", "play"], dtype=pl.Categorical),
            "time": [datetime(2026, 1, 2, tzinfo=UTC), datetime(2026, 1, 13, tzinfo=UTC)],
            "watch_ms": [float("nan"), None],
        }
    )
    frame.write_parquet(tmp_path / "file[1].parquet")
    assert list(FileReader(tmp_path / "file[1].parquet", ReadOptions()).events()) == EXPECTED
    assert list(read(frame.write_ndjson(), "file.jsonl").events()) == EXPECTED


@pytest.mark.parametrize("header", ["", "user\titem\tstars\twhen\n"])
def test_columns_by_number_with_or_without_a_header(read, header):
    columns = {"user_id": "1", "item_id": "2", "timestamp": "4"}
    reader = read(f"{header}007\ta\t5\t{JAN_2 // 1000}\n", "u.data", columns=columns, type="click")
    assert (list(reader.events()), reader.tally.rejected) == (EXPECTED[:1], 0)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "is empty"),
        ("1,2,3\n", {}, "--column user_id=1 --column item_id=2"),
        ("user_id,item_id,type\n1,2,click\n", {}, "--in-order"),
        ("user_id,item_id,timestamp\n1,2,3\n", {}, "--type click"),
        ("user_id,item_id,type,date,time\n", {}, "'date' and 'time' could each be timestamp"),
        (TEXT, {"columns": {"timestamp": "when"}}, "no column for timestamp"),
        (TEXT, {"columns": {"rating": "3"}}, "the fields of events are"),
        (TEXT, {"type": "buy"}, "no row is valid; line 2: type is not one of"),
        (CLEAN.format("01/02/2026", "03/04/2026"), {}, "line 2: .* --date-order"),
        (CLEAN.format("46024.5", "46035"), {}, "line 2: .* spreadsheet's day number"),
        ("user;item;type;ts;watch_ms\nu;a;play;1;41.000", {}, "line 2: .* decimals or thousands"),
        (TEXT.replace("007", '"007'), {}, "line 2 opens a quote"),
        (TEXT.replace("b c", "é").encode("cp1252"), {}, "--encoding"),
        (TEXT.encode("utf-16"), {}, "--encoding"),
        (TEXT, {"name": "file.parquet"}, "cannot be read as Parquet"),
        ("[{},\n{}", {"name": "file.json"}, "ends on line 2, inside a JSON array"),
        ("[{},\n{,}]", {"name": "file.json"}, "line 2 begins no valid JSON"),
    ],
)
def test_an_unreadable_or_ambiguous_file_names_the_cause(read, content, options, cause):
    with pytest.raises(StreamrecError, match=cause):
        list(read(content, **options).events())


def test_the_users_word_settles_encoding_and_date_order(read):
    content = CLEAN.format("02/01/2026", "03/01/2026").encode("utf-16")
    assert next(read(content, encoding="utf-16", date_order="dmy").events()) == EXPECTED[0]


@pytest.mark.parametrize(
    "row",
    [
        ",a,click,5",
        "u,a,click,",
        "u,a,b,click,5",
        "u,a,click,1.76723E+12",
        "u,a,click,13:00",
        "u,a,click,2 Jan 2026 10:00 CST",
    ],
)
def test_a_bad_row_is_reported_by_line_and_the_rest_is_kept(read, row):
    reader = read(f"{TEXT}\n{row}\n")
    assert list(reader.events()) == EXPECTED
    assert [cause.lines for cause in reader.tally.causes.values()] == [[5]]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["41.000", "1.500,4"], [41000, 1500]),
        (["41,000", "1,500.4"], [41000, 1500]),
        (["41.000", "1500.400"], [41, 1500]),
        (["41\u00a0000", "1500,4"], [41000, 1500]),
    ],
)
def test_numbers_follow_the_files_convention(read, written, expected):
    rows = "".join(f"u;a;play;{40_000 + 10**6 * n};{text}\n" for n, text in enumerate(written))
    assert [
        event.watch_ms for event in read("user;item;type;ts;watch_ms\n" + rows).events()
    ] == expected


def test_a_null_event_id_is_no_identity(read):
    reader = read("user,item,type,ts,event_id\nu,a,click,1,NULL\nu,b,click,2,NULL\n")
    assert [event.event_id for event in reader.events()] == [None, None]


def test_identical_rows_are_separate_events_but_only_once(read, stores):
    content = "user,item,type,date\n" + "u,a,play,2026-01-02\n" * 3
    reader = read(content)
    assert (store_events(stores.events, reader.events()), reader.tally.numbered) == ({"play": 3}, 2)
    assert store_events(stores.events, read(content).events()) == {}


def test_a_grown_file_without_times_doubles_nothing(read, stores):
    for rows in (["u,a", "u,b", "u,a", "v,a"], ["u,a", "u,b", "u,a", "u,b", "v,a", "u,c"]):
        reader = read("\n".join(["user,item", *rows]), type="play", default_time_ms=0)
        store_events(stores.events, reader.events())
    assert [each.item_ids for each in stores.events.histories(["u", "v"])] == [list("ababc"), ["a"]]


def test_items_and_users_from_csv(read):
    items = read(
        'Items\nmovieId,title,genres,available\n1,"Up, Again",Drama|Comedy,No\n2,B,,TRUE\n'
    ).items()
    assert list(items) == [
        Item("1", "Up, Again", ["Drama", "Comedy"], available=False),
        Item("2", "B"),
    ]
    users = read("id;age;city\n1;25;\n", columns={"years": "age"}).users()
    assert list(users) == [User("1", {"years": "25"})]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("items.csv", "id,title,genres,available,Partial\ni,Title,,,yes\nnew,New,,,yes\n"),
        (
            "items.jsonl",
            '{"item_id": "i", "title": "Title", "available": null, "partial": true}\n'
            '{"item_id": "new", "title": "New", "partial": true}\n',
        ),
    ],
)
def test_a_partial_row_keeps_the_fields_that_it_lacks(read, stores, name, content):
    stores.catalogue.upsert_items([Item("i", "Titel", ["Folk"], available=False)])
    assert import_file(stores, read(content, name), "items") == {"items": 2}
    assert import_file(stores, read(content, name), "items").total() == 0
    assert stores.catalogue.all_items() == [
        Item("i", "Title", ["Folk"], available=False),
        Item("new", "New"),
    ]


def test_ignored_columns_are_named_with_their_numbers_of_values(read, tmp_path):
    frame = pl.DataFrame(
        {"user": ["u", "v"], "item": ["a", "b"], "tax": [9.5, None], "shop": ["x", "y"]}
    ).with_columns(type=pl.lit("click"), time=pl.lit("02/13/2026"), empty=pl.lit(None, pl.String))
    frame.write_parquet(tmp_path / "file.parquet")
    for reader in (
        read(frame.write_csv()),
        read(frame.write_ndjson(), "file.jsonl"),
        FileReader(tmp_path / "file.parquet", ReadOptions()),
    ):
        assert len(list(reader.events())) == 2
        assert reader.tally.ignored == {"tax": 1, "shop": 2}


def test_ignored_keys_that_never_repeat_take_bounded_memory(read):
    rows = (f'{{"item_id": "i", "key{n}": {{}}}}\n' for n in range(1000))
    (reader := read("".join(rows), "file.jsonl")).items()
    assert (len(reader.tally.ignored), reader.tally.ignored.total()) == (101, 1000)
