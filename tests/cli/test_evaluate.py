import os
import re
import shutil
import subprocess

import pytest

from tests.conftest import missing
from tests.support.models import SMALL_FLAGS, write_events
from tests.support.servers import wait_until
from tests.support.site import PROGRAM


@pytest.mark.slow
def test_evaluate_trains_on_the_earlier_events_and_registers_nothing(site, trained):
    site.run("import", write_events(site.folder / "events.jsonl", trained.past[:8000]))
    (report,) = site.json("evaluate", "--split", "leave-one-out", *SMALL_FLAGS)
    assert report["ranking"]["systems"].keys() == {
        "model",
        "trending",
        "co-visitation",
        "session kNN",
        "recently viewed",
        "own successors",
        "fresh counts",
    }
    assert report["training_events"] < 8000 - report["ranking"]["examples"]
    assert site.json("model", "list") == []


def test_a_version_is_judged_only_on_newer_events_and_the_page_opens(site, trained):
    if not (browser := shutil.which("chromium")):
        missing("Chromium is not installed")
    trained.install(site)
    assert "nothing to evaluate on" in site.error("evaluate", "--version", 1)
    assert "trained on events after" in site.error(
        "evaluate", "--version", 1, "--cut", "2020-01-01"
    )
    site.run("import", write_events(site.folder / "events.jsonl", trained.future))
    shown = site.run("evaluate", "--version", 1, "--html", "report.html")
    assert f"{len(trained.past):,} events to train on" in shown

    page = site.folder / "report.html"
    assert all(
        link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page.read_text())
    )
    count_images = "document.title = [...document.images].filter(i => i.naturalWidth).length"
    page.write_text(page.read_text().replace("<body>", f'<body onload="{count_images}">'))
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-quic"
    flags += " --disable-component-update --disable-sync" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={site.folder}/browser",
        "--dump-dom",
        page.as_uri(),
    ]
    rendered = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    charts = page.read_text().count("<img ")
    assert charts >= 2
    assert f"<title>{charts}</title>" in rendered
    assert all(f">{figure}</td>" in rendered for figure in re.findall(r"[\d.]+ ±[\d.]+", shown))


@pytest.mark.slow
def test_a_killed_training_resumes_on_its_own_events(site, trained):
    site.run("import", write_events(site.folder / "events.jsonl", trained.past[:8000]))
    flags = [*SMALL_FLAGS, "--set=training.max_epochs=8"]
    assert "no interrupted run" in site.error("train", *flags, "--resume")
    checkpoints = site.folder / "home/checkpoints"
    with subprocess.Popen([PROGRAM, "train", *flags], env=site.environment()) as training:
        wait_until(lambda: list(checkpoints.glob("*.pt")), "a checkpoint")
        training.kill()
    assert site.json("model", "list") == []
    site.run("import", write_events(site.folder / "events.jsonl", trained.past))
    site.run("train", *flags, "--resume")
    assert [row["events"] for row in site.json("model", "list")] == [8000]
    assert not list(checkpoints.glob("*.pt"))
