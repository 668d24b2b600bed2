"""Has a release fill both databases and a model store, and keeps them with what it answered.

python -m tests.released.record COMMIT 0.1.0
"""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.support.servers import Postgres, running
from tests.support.site import new_database

FOLDER = Path(__file__).parent
DATABASES = ("sqlite", "postgresql")
SHOWN_USERS = ("u0", "u1", "ü 2", "returned", "forgotten")
# The first keeps keys and values, the second running sums, and the third nothing.
ATTENTION_KINDS = ("sliding", "performer", "block_sparse")
_SMALL = ("model.width=8", "model.window=8", "model.block=4", "model.features=4", "ranker.width=8")
_START_MS = 1_700_000_000_000


def _made_up_records():
    chance, events = random.Random(0), []
    users = [*SHOWN_USERS, *(f"u{n}" for n in range(3, 40))]
    for user in users:
        item, time_ms = chance.randrange(60), _START_MS + chance.randrange(10**6)
        for step in range(30):
            item = (item + chance.choice([1, 1, 2, 7])) % 60
            time_ms += chance.choice([0, 1000, 90_000])
            shown = {"user_id": user, "item_id": f"i{item}", "timestamp": time_ms}
            kind = chance.choices(["click", "play", "favourite", "dislike"], [10, 10, 2, 0.5])[0]
            events.append(shown | {"type": "impression"})
            events.append(shown | {"type": "impression", "item_id": f"i{chance.randrange(60)}"})
            events.append(shown | {"type": kind, "timestamp": time_ms + 1})
            if kind == "play":
                events[-1] |= {"watch_ms": chance.randrange(60_000), "duration_ms": 60_000}
            if step % 7 == 0:
                events[-1] |= {"event_id": f"e{step}"}
    items = [
        {"item_id": f"i{n}", "title": f"Title {n}", "categories": [f"c{n % 4}"], "creator": n % 9}
        for n in range(62)
    ]
    items[3]["available"] = False
    items[4]["restrictions"] = {"country": ["DE"]}
    profiles = [{"user_id": each, "country": chance.choice(["DE", "JP"])} for each in users[:20]]
    return {"events": events, "items": items, "users": profiles}


def _fill(release, work, environment):
    """Returns what the release prints of all that it stored."""

    def streamrec(*arguments, **variables):
        command = [sys.executable, "-m", "stream_app", *map(str, arguments)]
        own = os.environ | environment | variables
        return subprocess.check_output(command, cwd=release, env=own, text=True)

    def load(kind, records):
        (work / "records.jsonl").write_text("\n".join(map(json.dumps, records)))
        streamrec("import", work / "records.jsonl", f"--kind={kind}")

    def printed(*arguments):
        return [json.loads(line) for line in streamrec(*arguments, "--json").splitlines()]

    for kind, records in _made_up_records().items():
        load(kind, records)
    streamrec("item", "block", "i5")
    streamrec("user", "forget", "forgotten", "returned")
    load("events", [{"user_id": "u1", "item_id": "i1", "type": "click", "timestamp": 5}])
    streamrec("expire", STREAMREC_RETENTION__CLICK="10000d")
    seconds_now = time.time() + 1
    load(
        "events",
        [{"user_id": "returned", "item_id": "i1", "type": "play", "timestamp": seconds_now}],
    )
    lists = {}
    for version, kind in enumerate(ATTENTION_KINDS, 1):
        flags = [f"--set={each}" for each in (*_SMALL, f"model.attention={kind}")]
        streamrec("train", "--preset=quick", "--promote", *flags)
        lists[version] = printed("recommend", *SHOWN_USERS[:4], "u7", "u8", "u9")
    return {
        "users": [printed("user", "show", user)[0] for user in SHOWN_USERS],
        "models": printed("model", "list"),
        "history": printed("model", "history"),
        "lists": lists,
    }


def _dump(database, folder, url):
    if database == "postgresql":
        command = ["pg_dump", "--inserts", "--rows-per-insert=500", "--no-owner", url]
        lines = subprocess.check_output(command, text=True).splitlines()
        return "\n".join(line for line in lines if not line.startswith("\\"))  # psql's commands
    with closing(sqlite3.connect(folder / "home/streamrec.db")) as connection:
        return "\n".join(connection.iterdump())


def main(commit, name):
    with tempfile.TemporaryDirectory() as scratch, running(Postgres) as postgres:
        release, kept = Path(scratch, "release"), Path(scratch, "kept")
        release.mkdir()
        source = subprocess.check_output(["git", "archive", commit])
        subprocess.run(["tar", "-x", "-C", release], input=source, check=True)
        for database in DATABASES:
            (folder := kept / database).mkdir(parents=True)
            url = new_database(postgres.address, "released") if database == "postgresql" else ""
            environment = {
                "STREAMREC_HOME": str(folder / "home"),
                "STREAMREC_MODEL_STORE": str(folder / "models"),
                "STREAMREC_DATABASE_URL": url,
                "STREAMREC_DIVERSITY": "0",
                "STREAMREC_EXPLORATION": "0",
            }
            answers = _fill(release, Path(scratch), environment)
            (folder / "answers.json").write_text(json.dumps(answers))
            (folder / "dump.sql").write_text(_dump(database, folder, url))
            shutil.rmtree(folder / "home")
        with tarfile.open(FOLDER / f"{name}.tar.xz", "w:xz") as archive:
            archive.add(kept, ".")


if __name__ == "__main__":
    main(*sys.argv[1:])
