import random

import polars as pl
import pytest

from engine.training.progress import silent
from schemas.catalogue import Item, User
from schemas.errors import StreamrecError
from schemas.fields import wall_clock_ms
from stream_app.ingest.importer import import_file
from stream_app.ingest.records import FileReader, ReadOptions
from stream_app.operations import export as exporting
from stream_app.settings import Settings
from stream_app.store import sent_events
from stream_app.store.stores import Stores
from tests.store.plain_store import click, identify, items_of
from tests.store.test_event_details import random_event
from tests.store.test_identify import random_traffic

SIGNALS = {"own10": "positive", "own11": "negative", "own12": "neutral"}
ITEMS = [
    Item("007", "Title", ["a|b", "c"], "1.0", 5, False, {"age": ["18"]}, "Long", [0.5, 1e-9]),
    Item("plain", attributes={"price": 10, "size": 42, "name": "NA", "tags": ["x"], "new": True}),
    Item("other", attributes={"price": 9.99, "stock": 2**62 + 1}),
    Item("third", attributes={"size": "XL", "new": "yes"}),
]
USERS = [User("ann", {"country": "DE", "age": "07"}), User("profile only", {"id": "x"})]


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(exporting, "_EVENTS_IN_A_FILE", 50)
    monkeypatch.setattr(sent_events, "_USERS_AT_ONCE", 2)


def imported(folder):
    settings = Settings(home=folder, types={name: {"signal": own} for name, own in SIGNALS.items()})
    stores = Stores(settings, create=True)
    for kind in ("events", "items", "users"):
        reader = FileReader(folder / kind, ReadOptions(types=settings.event_types))
        import_file(stores, reader, kind)
        assert (reader.tally.rejected, reader.tally.skipped, reader.tally.ignored) == (0, {}, {})
    return stores


def contents(stores):
    user_ids = stores.events.user_ids("", 1000)
    links = stores.identities.of([f"device{n}" for n in range(6)]).links
    return (
        {user_id: stores.events.events_of(user_id) for user_id in user_ids},
        {alias: (link.to, link.since_ms, link.shared_ms) for alias, link in links.items()},
        sorted(stores.catalogue.all_items(), key=lambda item: item.item_id),
        sorted(stores.catalogue.users(user_ids), key=lambda user: user.user_id),
    )


def test_import_reads_an_export_back_to_the_same_store(stores, tmp_path, small_files):
    chance = random.Random(0)
    sent = [random_event(chance, number) for number in range(250)] + random_traffic(chance, 200)
    sent += [click("now", "1.0", wall_clock_ms(), event_id="1"), click("now", "no time", 0)]
    stores.events.append(sent)
    stores.catalogue.upsert_items(ITEMS)
    stores.catalogue.upsert_users(USERS)
    stores.catalogue.set_blocked(["plain"], True)

    counts = exporting.export(stores, folder := tmp_path / "export", silent)
    assert (counts["items"], counts["users"]) == (len(ITEMS), len(USERS))
    assert counts["events"] == len(pl.read_parquet(folder / "events"))
    assert (folder / "blocked.txt").read_text() == "plain\n"
    copy = imported(folder)
    assert contents(copy) == contents(stores)
    assert copy.events.append(sent).stored == []
    with pytest.raises(StreamrecError, match="not an empty folder"):
        exporting.export(stores, folder, silent)


def test_logins_during_an_export_lose_and_double_nothing(stores, tmp_path, small_files):
    stores.events.append(click(user, f"of {user}") for user in "abcxyz")
    logins = [identify("a", "z"), identify("y", "b")]

    def log_in_after_the_first_users(_stage, _done):
        stores.events.append(logins)
        logins.clear()

    exporting.export(stores, folder := tmp_path / "export", log_in_after_the_first_users)
    copy = imported(folder)
    assert [sorted(items_of(copy, each)) for each in "zb"] == [["of a", "of z"], ["of b", "of y"]]


def test_the_command_exports_an_empty_store(site):
    site.run("migrate")
    assert "Wrote 0 events" in site.run("export", "out")
    assert imported(site.folder / "out").events.user_count() == 0
