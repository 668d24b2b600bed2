"""Packing events into blocks changes nothing that can be seen, and spares readers work."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import polars as pl
import pytest
import sqlalchemy as sa

from engine.training.progress import silent
from schemas import limits
from schemas.event_types import EventType
from schemas.fields import wall_clock_ms
from stream_app.ingest.importer import import_file
from stream_app.ingest.records import FileReader, ReadOptions
from stream_app.live.histories import HistoryCache
from stream_app.settings import Settings
from stream_app.store import block_format, block_sizes, log_extent, packing, retention
from stream_app.store.log_reader import Caps, read_capped_log
from stream_app.store.stores import Stores
from stream_app.store.tables import event_blocks
from stream_app.store.unchecked import Sender
from tests.store.plain_store import assert_counters_add_up, assert_holds, click, same_event
from tests.store.test_event_details import random_event

WORKER = Sender("worker", "lists", 1, 0)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(block_sizes, "SMALLEST", 2)
    monkeypatch.setattr(block_sizes, "LARGEST", 24)
    monkeypatch.setattr("stream_app.store.writer.MOST_LOOSE", 12)
    monkeypatch.setattr(packing, "KEPT_LOOSE", 5)
    monkeypatch.setattr(packing, "_PAGE", 6)
    monkeypatch.setattr("stream_app.store.newest._FIRST_PAGE", 2)


@pytest.fixture
def unpacked(monkeypatch):
    """Has the size of each block that was unpacked."""
    sizes, decode = [], block_format._BODY.decode  # noqa: SLF001

    class Counting:
        def decode(self, frame):
            body = decode(frame)
            sizes.append(len(body.item_ids))
            return body

    monkeypatch.setattr(block_format, "_BODY", Counting())
    return sizes


def expire_until(stores, label, time_ms, **options):
    """Times must be far enough apart for the moment that this takes."""
    age = timedelta(milliseconds=wall_clock_ms() - time_ms)
    return retention.expire(stores, [(label, age)], **options).total()


def block_count(stores):
    with stores.database.reading() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(event_blocks))


@pytest.mark.parametrize("seed", range(2))
def test_repeats_late_events_packing_and_retention_match_a_plain_store(stores, small_blocks, seed):
    chance, plain, sent = random.Random(seed), {}, []
    for step in range(40):
        batch = chance.sample(sent, min(len(sent), 4))
        for _ in range(chance.choice([1, 5, 25])):
            event = random_event(chance, chance.randrange(4))
            event.user_id = f"u{chance.randrange(3)}"
            event.timestamp = 10**6 * chance.choice([0, step, step, chance.randrange(step + 1)])
            event.event_id = chance.choice([None, None, f"e{chance.randrange(60)}"])
            if chance.random() < 0.6:
                event.type, event.name = EventType.CLICK, None
            batch.append(event)
        sent += batch
        new = []
        for event in batch:
            if (key := (event.user_id, same_event(event))) not in plain:
                plain[key] = event
                new.append(event)
        assert stores.events.append(batch, chance.choice([None, WORKER, WORKER])).stored == new
        if step % 7 == 6:
            packing.pack_old_events(stores, age_us=0)
        if step % 13 == 12:
            label, cut_ms = chance.choice(["click", "own10"]), 10**6 * (step // 2) + 500_000
            old = [k for k, e in plain.items() if e.label == label and 0 < e.timestamp < cut_ms]
            assert expire_until(stores, label, cut_ms) == len(old)
            plain = {key: event for key, event in plain.items() if key not in old}
            assert_holds(stores, list(plain.values()))
    assert block_count(stores) > 20
    assert stores.events.count_between(0, stores.events.last_arrival(), 10**6) == len(plain)


def test_readers_and_writers_see_each_event_once_while_it_is_packed(stores, small_blocks):
    events = [
        click(f"u{n % 3}", f"i{n}", n, event_id=f"e{n}" if n % 2 else None) for n in range(240)
    ]
    user_ids = ["u0", "u1", "u2"]

    def write(seed):
        own = random.Random(seed).sample(events, len(events))
        return sum(
            len(stores.events.append(own[n : n + 12], WORKER).stored) for n in range(0, 240, 12)
        )

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, seed) for seed in range(3)]
        while not all(each.done() for each in writers):
            for history in stores.events.histories(user_ids):
                assert len(set(history.item_ids)) == len(history) == history.sequence
            packing.pack_old_events(stores, age_us=0)
    assert sum(each.result() for each in writers) == 240
    assert list(map(len, stores.events.histories(user_ids))) == [80] * 3
    assert_counters_add_up(stores)


def test_a_worker_packs_only_what_has_aged_and_trending_does_not_need(stores, small_blocks):
    shown = [click("u", "shown", 99, type=EventType.IMPRESSION)]
    stores.events.append([click("u", f"i{n}", n) for n in range(1, 9)] + shown, WORKER)
    assert packing.pack_old_events(stores) == 0
    assert packing.pack_old_events(stores, age_us=0) == 8 - packing.KEPT_LOOSE + len(shown)
    assert (packing.claim_packing(stores), packing.claim_packing(stores)) == (True, False)


def test_an_event_dated_ahead_stays_a_repeat_in_a_block_and_after_an_erasure(stores, small_blocks):
    ahead = [click("u", item, wall_clock_ms() + 3_600_000) for item in "ab"]
    stores.events.append(ahead)
    assert (block_count(stores), stores.events.append(ahead).stored) == (1, [])
    assert stores.erasures.forget(["u"], tombstones_due=False).events == 2
    time.sleep(0.005)
    assert (block_count(stores), stores.events.append(ahead).stored) == (0, [])


def test_a_history_that_grows_slowly_stays_a_few_blocks_and_is_seldom_packed_again():
    sizes, written = [], 0  # the newest first
    for _ in range(2000):
        new = 5 + (sizes.pop(0) if sizes and sizes[0] < block_sizes.SMALLEST else 0)
        for run in reversed(block_sizes.merges(sizes, new)):
            written += sum(sizes[run])
            sizes[run] = [sum(sizes[run])]
        sizes[:0] = [each.stop - each.start for each in block_sizes.cuts(new, 0)]
        written += new
    assert (sum(sizes), len(sizes) <= 20, written < 8 * 10_000) == (10_000, True, True)


def test_a_huge_history_costs_its_latest_events_and_only_while_it_is_huge(
    stores, small_blocks, unpacked, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_HISTORY_EVENTS", 50)
    shown = [click("bot", f"i{n}", 10**6 * n, type=EventType.IMPRESSION) for n in range(2, 1000)]
    stores.events.append([click("bot", "banned", 1, type=EventType.DISLIKE), *shown])
    cache = HistoryCache(stores.events, 10**9)
    for _ in range(3):
        cache.apply([], revisions := stores.events.revisions(["bot"]))
        assert cache.get(["bot"])[0].item_ids == ["banned", *(f"i{n}" for n in range(951, 1000))]
    assert (sum(unpacked) < 80, stores.events.heavy_users(revisions)) == (True, {"bot"})
    expire_until(stores, "impression", 990_500_000)
    assert stores.events.heavy_users(stores.events.revisions(["bot"])) == set()


def test_recurring_jobs_read_what_is_new_and_not_what_is_stored(stores, unpacked, monkeypatch):
    monkeypatch.setattr(log_extent, "_PAGE", 10)
    monkeypatch.setattr(retention, "_BLOCKS_AT_ONCE", 4)
    # Each of 40 users has 500 events, and half of them overlap with the next user's.
    stores.events.append(
        click(f"u{user}", f"i{n}", 10**6 * (1 + 250 * user + n))
        for user in range(40)
        for n in range(500)
    )
    last = stores.events.last_arrival()

    def cost(job):
        unpacked.clear()
        return job(), sum(unpacked)

    for caps in (Caps(events=1000), Caps(users=2), Caps(days=625 / 86.4)):
        (log, _), read = cost(lambda caps=caps: read_capped_log(stores, silent, last, caps))
        assert (990 < len(log.events) < 1010, read <= 3000) == (True, True), caps
    latest, read = cost(lambda: stores.events.latest_interactions(100))
    assert (len(latest.item_ids), read < 2500) == (100, True)
    assert cost(lambda: stores.events.count_between(last - 20, last, 1000)) == (20, 32)

    turns = iter([True, False])
    first, read = cost(lambda: expire_until(stores, "click", 2000_500_000, go_on=turns.__next__))
    assert 0 < first == read
    rest, read = cost(lambda: expire_until(stores, "click", 2000_500_000))
    assert (first + rest, read < rest + 500) == (3750, True)
    assert cost(lambda: expire_until(stores, "click", 2000_500_000)) == (0, 0)


@pytest.mark.slow
def test_last_fm_takes_under_80_bytes_an_event(tmp_path, postgres_url, data_folder):
    stores = Stores(Settings(home=tmp_path, database_url=postgres_url), create=True)
    file = data_folder / "lastfm-1k/events.parquet"
    count = import_file(stores, FileReader(file, ReadOptions()), "events").total()
    sizes = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
    with stores.database.reading() as connection:
        assert connection.exec_driver_sql(sizes).scalar() / count <= 80
    assert count == len(pl.read_parquet(file))
    stores.database.engine.dispose()
