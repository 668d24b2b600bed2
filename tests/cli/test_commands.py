"""The commands that need no Kafka, run as a user runs them."""

import json
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import pytest

from schemas import json_schemas
from stream_app.settings import Settings, load_settings
from stream_app.store.database import Database
from tests.support.models import SMALL_FLAGS, write_events
from tests.support.servers import free_port


def imported_by(code):
    shown = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    return set(shown.split())


def test_help_imports_nothing_slow():
    assert not imported_by("import stream_app.cli.main") & {
        "torch",
        "numpy",
        "sqlalchemy",
        "faust",
        "polars",
    }


def test_a_worker_never_imports_torch():
    assert "torch" not in imported_by("import stream_app.worker.app")


def test_import_train_promote_recommend_and_score(site, trained):
    events = write_events(site.folder / "events.jsonl", trained.past[:6000])
    assert "stored 6,000 events" in site.run("import", events)
    assert "stored 0 events, 6,000 already there" in site.run("import", events)
    user = trained.past[0].user_id
    assert site.json("recommend", user)[0]["strategy"] == "trending"

    assert site.json("train", *SMALL_FLAGS)[0]["version"] == "1"
    assert [row["active"] for row in site.json("model", "list")] == [False]
    site.run("model", "promote", 1)
    assert re.search(r"1 +active", site.run("model", "list"))

    known, stranger = site.json("recommend", user, "stranger", "--k", 7)
    assert (known["strategy"], known["model_version"], len(known["items"])) == ("model", "1", 7)
    assert (stranger["strategy"], stranger["sequence"]) == ("trending", 0)
    schema = json.loads((json_schemas.FOLDER / "recommendation.json").read_text())
    jsonschema.validate(known, schema)
    jsonschema.validate(stranger, schema)
    (shown,) = site.json("user", "show", user)
    assert len(shown["events"]) == known["sequence"]
    assert len(site.json("recommend", "--all")) == len(
        {event.user_id for event in trained.past[:6000]}
    )

    best = known["items"][0]
    pairs = [(user, "t1"), ("stranger", "t1"), (user, best["item_id"]), (user, "t1")]
    scored = site.json(
        "score", site.write("pairs.csv", "user_id,item_id\n" + "\n".join(map(",".join, pairs)))
    )
    assert [(row["user_id"], row["item_id"]) for row in scored] == pairs
    assert scored[2]["play"] == pytest.approx(best["play"], abs=1e-5)


def test_a_damaged_bundle_is_not_promoted(site, trained):
    trained.install(site, versions=2)
    (site.folder / "home/models/2/encode.onnx").write_bytes(b"damaged")
    assert "encode.onnx does not match its checksum" in site.error("model", "promote", 2)
    assert [row["active"] for row in site.json("model", "list")] == [True, False]


@pytest.mark.slow
def test_several_commands_may_create_the_tables_at_once(site, store_settings):
    url = store_settings.database_url
    settings = {"database_url": url.get_secret_value()} if url else {}
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: site.run("migrate", **settings), range(3)))) == 1


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["import", "absent.csv"], {}, "absent.csv: No such file"),
        (["import", "pairs.csv", "--column", "user_id"], {}, "NAME=VALUE"),
        (["train"], {}, "too little data"),
        (["train", "--set", "model.width=wide"], {}, "model.width"),
        (["recommend"], {}, "user ids or --all"),
        (["score", "pairs.csv"], {}, "no model is active"),
        (["model", "promote", "9"], {}, "no model version 9"),
        (["status"], {"http_port": "many"}, "bad setting http_port"),
        (["migrate", "--config", "pairs.csv"], {}, "not valid TOML"),
        (["migrate"], {"database_url": "mysql://me:secret@127.0.0.1/x"}, "must be postgresql://"),
        (["migrate"], {"database_url": "postgresql://me:x@secret@127.0.0.1/x"}, "%40"),
        (
            ["migrate"],
            {"database_url": "postgresql://me:secret@127.0.0.1:{port}/x"},
            "database error",
        ),
        (["tail"], {"brokers": "127.0.0.1:{port}"}, "cannot reach Kafka"),
    ],
)
def test_a_mistake_gets_one_line_without_secrets(site, arguments, settings, cause):
    site.write("pairs.csv", "user_id,item_id\nu,i\n")
    Database(Settings(**site.settings)).migrate()
    line = site.error(
        *arguments, **{name: value.format(port=free_port()) for name, value in settings.items()}
    )
    assert cause in line
    assert "secret" not in line


@pytest.mark.parametrize(
    "command",
    ["recommend u", "model list", "user show u", "user forget u", "item block i", "status"],
)
@pytest.mark.slow
def test_a_command_in_the_wrong_folder_says_so_and_makes_no_store(site, command):
    assert f"there is no store at {site.folder}/home" in site.error(*command.split())
    assert not list(site.folder.iterdir())


def test_the_program_names_its_release(site):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert site.run("--version") == f"streamrec {project['version']}\n"


def test_a_wrong_flag_gets_one_line(site):
    done = site.attempt("train", "--preset", "fast")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "'fast' is not one of" in done.stderr


def test_users_text_is_neither_markup_nor_terminal_control(site):
    event = {"user_id": "[/b]", "item_id": "[red]\x1b[2J:smile:", "type": "click", "timestamp": 1}
    site.run("import", site.write("events.jsonl", json.dumps(event)))
    assert "[red]\\x1b[2J:smile:" in site.run("user", "show", "[/b]")


def test_flags_override_variables_which_override_the_file(tmp_path, monkeypatch):
    file = tmp_path / "settings.toml"
    file.write_text(
        'brokers = "file:1"\nnamespace = "file"\nhttp_port = 1\n[weights]\nplay = 1\nclick = 1'
    )
    monkeypatch.setenv("STREAMREC_NAMESPACE", "variable")
    monkeypatch.setenv("STREAMREC_HTTP_PORT", "2")
    monkeypatch.setenv("STREAMREC_WEIGHTS__CLICK", "2")
    monkeypatch.setenv("STREAMREC_EVENTS_TOPICS", "a, b")
    settings = load_settings(file, http_port=3, namespace=None)
    assert (settings.brokers, settings.namespace, settings.http_port) == ("file:1", "variable", 3)
    assert (settings.weights.play, settings.weights.click, settings.events_topics) == (
        1,
        2,
        ["a", "b"],
    )


@pytest.mark.parametrize("own_log", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_demo_swaps_models_and_beats_trending(site, trained, own_log):
    arguments = (
        ["--events", write_events(site.folder / "log.jsonl", trained.past[:15_000])]
        if own_log
        else []
    )
    shown = site.run("demo", *arguments, database_url="not for the demo")
    ours, trending = map(float, re.search(r"([\d.]+)%, against ([\d.]+)%", shown).groups())
    assert ours > trending
    assert re.search(r"from model 1, [\d,]+ from model 2", shown)
    assert (", by The " in shown) != own_log
    assert not (site.folder / "home").exists()
