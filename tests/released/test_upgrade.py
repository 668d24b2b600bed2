"""What each release stored opens whole. `record.py` makes the archives with the release's code."""

import json
import sqlite3
import tarfile
from contextlib import closing

import psycopg
import pytest

from schemas.errors import StreamrecError
from stream_app.operations.rollout import Rollout
from stream_app.settings import Settings
from stream_app.store import conversion
from stream_app.store.database import Database
from stream_app.store.stores import Stores
from tests.released.record import DATABASES, FOLDER
from tests.support.site import assert_same_list

RELEASES = ("0.1.0",)


def restore(site, request, release, database):
    """Gives the site the release's store, and returns what the release answered from it."""
    with tarfile.open(FOLDER / f"{release}.tar.xz") as archive:
        archive.extractall(site.folder, filter="data")
    folder = site.folder / database
    dump = (folder / "dump.sql").read_text()
    if database == "postgresql":
        url = request.getfixturevalue("postgres_url")
        with psycopg.connect(url) as connection:
            connection.execute(dump)
    else:
        url = f"sqlite:///{folder}/streamrec.db"
        with closing(sqlite3.connect(folder / "streamrec.db")) as connection:
            connection.executescript(dump)
    site.settings |= {
        "database_url": url,
        "model_store": str(folder / "models"),
        "diversity": 0,
        "exploration": 0,
    }
    return json.loads((folder / "answers.json").read_text())


@pytest.mark.parametrize("database", DATABASES)
@pytest.mark.parametrize("release", RELEASES)
def test_it_has_the_same_histories_and_serves_the_same_lists(site, request, release, database):
    answers = restore(site, request, release, database)
    assert "streamrec migrate" in site.error("model", "list")
    site.run("migrate")

    for user in answers["users"]:
        assert site.json("user", "show", user["user_id"]) == [user]
    assert site.json("model", "history") == answers["history"]
    for ours, released in zip(site.json("model", "list"), answers["models"], strict=True):
        assert released.items() <= ours.items()

    stores = Stores(Settings(**site.settings))
    for version, lists in reversed(answers["lists"].items()):
        if stores.deployments.current().active.version != int(version):
            Rollout(stores).promote(int(version))
        served = site.json("recommend", *(each["user_id"] for each in lists))
        for ours, released in zip(served, lists, strict=True):
            assert ours.pop("list_id")
            assert_same_list(ours, released, tolerance=5e-3)


@pytest.mark.parametrize("database", DATABASES)
@pytest.mark.parametrize("release", RELEASES)
def test_its_events_are_still_repeats_and_its_erasures_hold(site, request, release, database):
    answers = restore(site, request, release, database)
    site.run("migrate")
    stored = [event for user in answers["users"][:3] for event in user["events"]]
    erased = [event | {"user_id": "forgotten"} for event in stored[:5]]
    new = stored[0] | {"item_id": "another"}
    lines = "\n".join(map(json.dumps, [*stored, *erased, new]))
    assert "stored 1 events" in site.run("import", site.write("again.jsonl", lines))
    (user,) = site.json("user", "show", new["user_id"])
    assert user["sequence"] == answers["users"][0]["sequence"] + 1


@pytest.mark.parametrize("database", DATABASES)
def test_an_interrupted_upgrade_goes_on_where_it_was(site, request, monkeypatch, database):
    answers = restore(site, request, "0.1.0", database)
    monkeypatch.setattr(conversion, "_PAGE", 333)
    settings, reports = Settings(**site.settings), []
    (opened := Database(settings)).migrate()

    def interrupt(done, total):
        reports.append((done, total))
        if len(reports) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        conversion.convert_events(opened, interrupt)
    with pytest.raises(StreamrecError, match="unfinished"):
        Stores(settings)
    conversion.convert_events(opened, interrupt)
    total = reports[0][1]
    assert [done for done, _ in reports] == [*range(333, total, 333), total]
    stores = Stores(settings)
    assert stores.events.count_between(0, stores.events.last_arrival(), 10**9) == total
    for user in answers["users"]:
        item_ids = [event["item_id"] for event in user["events"]]
        assert stores.events.histories([user["user_id"]])[0].item_ids == item_ids
