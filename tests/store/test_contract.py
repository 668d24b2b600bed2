"""What both databases must do."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from engine.search.trending import Trending
from engine.training.progress import silent
from schemas.catalogue import Item, User
from schemas.errors import StreamrecError
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.live.histories import HistoryCache
from stream_app.settings import Settings
from stream_app.store import block_sizes, log_extent, log_reader, tables
from stream_app.store.database import Database


def click(user, item, time=0, **fields):
    return Event(user, item, fields.pop("type", EventType.CLICK), time, **fields)


def test_migrations_build_the_declared_schema(stores):
    assert stores.database.revision() == tables.SCHEMA_REVISION
    with stores.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_tables_are_not_created_when_that_is_forbidden(store_settings):
    with pytest.raises(StreamrecError, match="streamrec migrate"):
        Database.open(store_settings.model_copy(update={"create_tables": False}), create=True)


def test_a_newer_schema_is_refused(stores, store_settings):
    with stores.database.writing() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StreamrecError, match="newer streamrec"):
        Database.open(store_settings)


def test_a_new_sqlite_file_opens_from_several_connections_at_once(tmp_path):
    together = threading.Barrier(4)

    def revision(home):
        home.mkdir(exist_ok=True)
        (home / "streamrec.db").touch()
        database = Database(Settings(home=home))
        together.wait()
        return database.revision()

    with ThreadPoolExecutor(4) as pool:
        for attempt in range(100):
            assert set(pool.map(revision, [tmp_path / str(attempt)] * 4)) == {None}


def test_a_repeated_batch_changes_nothing(stores):
    batch = [click("a", "x", 1), click("a", "x", 1), click("a", "y", 1), click("b", "x", 1)]
    assert stores.events.append(batch)[:3] == (batch[1:], {"a": 2, "b": 1}, ["a", "b"])
    assert stores.events.append(batch)[:3] == ([], {"a": 2, "b": 1}, ["a", "b"])
    new = click("a", "z", 0)
    assert stores.events.append([*batch, new])[:3] == ([new], {"a": 3, "b": 1}, ["a", "b"])
    assert [history.sequence for history in stores.events.histories(["a", "b", "c"])] == [3, 1, 0]


def test_identity_is_the_event_id_or_else_item_type_and_time(stores):
    distinct = [
        click("a", "x", 1),
        click("a", "x", 2),
        click("a", "x", 1, type=EventType.PLAY),
        click("a", "x", 1, event_id="1:0:x"),
        click("b", "x", 1, event_id="1:0:x"),
    ]
    assert stores.events.append(distinct).stored == distinct
    same = [click("a", "x", 1, watch_ms=5), click("a", "y", 9, event_id="1:0:x")]
    assert stores.events.append(same).stored == []


def test_history_is_by_time_with_ties_by_arrival(stores):
    tied = [f"i{n}" for n in random.Random(0).sample(range(3000), 3000)]
    stores.events.append([click("a", "last", 9), *(click("a", item, 5) for item in tied)])
    stores.events.append([click("a", "after the ties", 5), click("a", "first", 1, watch_ms=7)])
    (history,) = stores.events.histories(["a"])
    assert history.item_ids == ["first", *tied, "after the ties", "last"]
    assert history.events()[["time", "watch_ms", "type"]][0].tolist() == (1, 7, 0)
    assert [event.item_id for event in stores.events.events_of("a")] == history.item_ids


@pytest.mark.parametrize(
    "text", ["007", "1e5", "null", "'; DROP TABLE events; --", 'a"\\\n,%s:b', "😀" * 256]
)
def test_ids_stay_text(stores, text):
    event = Event(text, text, EventType.PLAY, 2**40, text, 2**31 - 1, 0)
    stores.events.append([event, click(text, text)])
    stores.catalogue.upsert_items([Item(text, title=text)])
    assert stores.events.events_of(text) == [click(text, text), event]
    assert stores.events.histories([text])[0].item_ids == [text, text]
    assert stores.catalogue.titles([text]) == {text: text}


def test_a_failed_batch_stores_nothing(stores):
    with pytest.raises(sa.exc.IntegrityError):
        stores.events.append([click("a", "x"), click("a", None)])
    assert stores.events.revisions(["a"]) == {"a": 0}
    assert stores.events.events_of("a") == []


def test_concurrent_writers_store_each_event_once(stores):
    events = [click(f"u{n % 7}", f"i{n}", n) for n in range(700)]

    def write(seed):
        own = random.Random(seed).sample(events, len(events))
        return sum(len(stores.events.append(own[n : n + 50]).stored) for n in range(0, 700, 50))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, range(4))) == 700
    histories = stores.events.histories([f"u{n}" for n in range(7)])
    assert {(len(each), each.sequence, each.revision) for each in histories} == {(100, 100, 100)}


@pytest.mark.parametrize("budget", [0, 4000, 10**6])
def test_cached_histories_equal_the_stores_whoever_writes(stores, budget):
    chance, users = random.Random(budget), ["a", "b", "c", "d"]
    caches = [HistoryCache(stores.events, budget) for _ in range(2)]
    for _ in range(80):
        batch = [
            click(chance.choice(users), f"i{chance.randrange(5)}", chance.randrange(30))
            for _ in range(3)
        ]
        appended, cache = stores.events.append(batch), chance.choice(caches)
        cache.apply(appended.stored, appended.revisions)
        touched = list(appended.revisions)
        for cached, fresh in zip(cache.get(touched), stores.events.histories(touched), strict=True):
            assert (cached.item_ids, cached.events().tolist()) == (
                fresh.item_ids,
                fresh.events().tolist(),
            )
            assert (cached.sequence, cached.attributes) == (fresh.sequence, fresh.attributes)
        if chance.random() < 0.2:
            stores.catalogue.upsert_users([User(chance.choice(users), {"n": str(chance.random())})])
    assert bool(caches[0].hits) or not budget


def test_a_changed_profile_raises_the_revision_but_not_the_sequence(stores):
    stores.events.append([click("a", "x")])
    assert (
        stores.catalogue.upsert_users([User("a", {"x": "0"}), User("a", {"x": "1", "y": "2"})]) == 1
    )
    assert stores.catalogue.upsert_users([User("a", {"y": "2", "x": "1"})]) == 0
    (history,) = stores.events.histories(["a"])
    assert (history.sequence, history.revision, history.attributes) == (1, 2, {"x": "1", "y": "2"})


def test_a_follower_gets_only_the_items_that_changed(stores, monkeypatch):
    monkeypatch.setattr("stream_app.store.catalogue._PAGE", 1)
    catalogue, items = stores.catalogue, [Item("x", "X", ["a"]), Item("y", available=False)]

    def changes(after):
        return [tuple(change) for page in catalogue.changes(after) for change in page]

    assert (catalogue.upsert_items(items), changes(0)) == (
        2,
        [(i.item_id, i, False) for i in items],
    )
    seen = stores.revisions().catalogue
    assert (catalogue.upsert_items(items), changes(seen)) == (0, [])
    catalogue.set_blocked(["y", "z"], True)
    catalogue.upsert_items([Item("y")])
    assert changes(seen) == [("z", None, True), ("y", Item("y"), True)]


def test_trending_counts_recent_users_not_impressions_or_repeats(stores):
    stores.events.append(
        [click(f"u{n}", "old", n) for n in range(5)]
        + [click(f"u{n}", "new", 1000 + n) for n in range(4)]
        + [click("fan", "spammed", 1000 + n) for n in range(9)]
        + [click(f"u{n}", "shown", 1000, type=EventType.IMPRESSION) for n in range(9)]
    )
    assert [item for item, _ in Trending(*stores.events.latest_interactions(2000))] == [
        "new",
        "spammed",
        "old",
    ]


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(log_extent, "_PAGE", 7)
    monkeypatch.setattr(log_reader, "_USERS_AT_ONCE", 2)


def test_the_log_is_read_whole_across_pages(stores, small_pages):
    events = [click(f"u{n % 3}", f"i{n}", 100 - n, watch_ms=n or None) for n in range(30)]
    stores.events.append(events[:10])
    stores.events.append(events)
    assert (
        list(log_reader.read_log(stores, silent, stores.events.last_arrival()).iter_events())
        == events
    )


@pytest.mark.parametrize("smallest_block", [2, 100])
def test_the_caps_keep_the_newest_events_and_users(
    stores, small_pages, monkeypatch, smallest_block
):
    monkeypatch.setattr(block_sizes, "SMALLEST", smallest_block)
    day = 86_400_000
    times = [n * 37 % 100 for n in range(100)]  # not in the order of arrival
    stores.events.append([click(f"u{time // 10}", f"i{time}", time * day) for time in times])

    def days(**caps):
        last = stores.events.last_arrival()
        log, arrivals = log_reader.read_capped_log(stores, silent, last, log_reader.Caps(**caps))
        assert [times[own - last - 1] * day for own in arrivals] == list(log.events["timestamp"])
        return sorted(log.events["timestamp"] // day)

    assert days(events=12) == list(range(88, 100))
    assert days(days=4.5) == list(range(95, 100))
    assert days(users=3) == days(users=3, events=31) == list(range(70, 100))


def test_recent_users_come_latest_first_across_pages(stores, monkeypatch):
    monkeypatch.setattr("stream_app.store.newest._FIRST_PAGE", 2)
    stores.events.append([click(f"u{n // 3}", f"i{n}", n // 2) for n in range(30)])
    assert stores.events.recent_users(3) == ["u9", "u8", "u7"]
    assert len(stores.events.recent_users(99)) == 10
