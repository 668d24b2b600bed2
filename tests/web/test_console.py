"""The console and the evaluation's page, in Chromium."""

import shutil
import signal
from collections import Counter

import pytest
from playwright.sync_api import expect, sync_playwright

from engine.evaluation.metrics import Estimate
from engine.evaluation.report import Lead, Report, Slice, Task
from schemas.catalogue import Item, User
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.report.page import render
from stream_app.store.quality import Tally
from tests.conftest import missing
from tests.support.servers import wait_until

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
PHONE = {"width": 375, "height": 700}
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("Chromium is not installed")
    with sync_playwright() as playwright:
        yield (
            own := playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])
        )
        own.close()


@pytest.fixture
def page(browser):
    yield (own := browser.new_page())
    own.close()


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_it_shows_models_a_user_and_an_item_and_markup_stays_text(site, trained, page):
    stores, troubles, hosts = trained.install(site), [], set()
    site.write("streamrec.toml", "[surfaces.short]\nlist_size = 3")
    stores.catalogue.upsert_items(Item(f"t{n}", f"{MARKUP} {n}") for n in range(300))
    stores.catalogue.upsert_users([User(MARKUP, {MARKUP: MARKUP})])
    now_ms = trained.past[-1].timestamp
    stores.events.append(Event(MARKUP, f"t{n}", EventType.PLAY, now_ms + n) for n in range(1, 53))
    stores.skipped.add(Counter({MARKUP: 7}))
    stores.surface_quality.add(Counter({(MARKUP, "1", "impression"): 50, (MARKUP, "1", "cart"): 2}))
    stores.quality.add(
        {(2, "1"): Tally([[9, 0, 4, 2]] * 30), (2, "trending"): Tally([[3, 0, 2, 0]] * 30)}
    )
    server = site.serve(api_token="hush")
    for name in ("dialog", "pageerror", "console"):
        page.on(name, lambda trouble: troubles.append(trouble))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2].rpartition("@")[2]))
    page.goto(f"http://me:hush@127.0.0.1:{server.port}/")

    expect(page.locator("#serving")).to_have_text("Serving version 1")
    expect(page.locator("#versions tbody tr")).to_contain_text("active")
    expect(page.locator("#problems")).to_contain_text("no worker is running")
    expect(page.locator("#figures strong")).to_have_text(["\N{EN DASH}"] * 5)
    expect(page.locator("#live tbody tr")).to_contain_text(
        ["version 127012050.0%", "holdout (trending)90600.0%"]
    )
    expect(page.locator("#surface-quality tbody tr")).to_have_text(f"{MARKUP}version 1502 (4.0%)")
    expect(page.locator("#skipped")).to_contain_text(f"{MARKUP}7")

    page.get_by_role("button", name=MARKUP).click()
    summary = f"{MARKUP}: 52 events · {MARKUP} = {MARKUP} · list from model 1"
    expect(page.locator("#summary")).to_have_text(summary)
    expect(page.locator("#history")).to_contain_text("the latest 50 events")
    expect(page.locator("#history tbody tr").first).to_contain_text(f"t52 {MARKUP} 52")
    expect(page.locator("#list tbody tr")).to_have_count(20)
    assert page.locator("#list tbody tr").first.inner_text().count(f"play: {MARKUP}") == 3
    page.get_by_label("Surface").select_option("short")
    page.locator("#history").get_by_role("button", name="t52").click()
    expect(page.locator("#item-summary")).to_contain_text("t52 · the model learned from")

    page.set_viewport_size(PHONE)
    page.reload()
    expect(page.locator("#summary")).to_have_text(summary)
    expect(page.locator("#record")).to_contain_text(f"title{MARKUP} 52")
    expect(page.locator("#list tbody tr, #related tbody tr")).to_have_count(6)
    assert page.locator("#list td.lines").first.bounding_box()["width"] > 180
    assert (fits_the_screen(page), page.locator("img, b").count()) == (True, 0)

    stores.erasures.forget([MARKUP], False)
    expect(page.locator("#recent")).not_to_contain_text(MARKUP)
    page.get_by_label("User id").fill("nobody")
    page.get_by_label("User id").press("Enter")
    expect(page.locator("#history")).to_have_text("Nothing is stored of this user.")
    assert (troubles, hosts) == ([], {f"127.0.0.1:{server.port}"})


def test_it_tells_the_truth_when_things_go_wrong(cluster, trained, page):
    stores = trained.install(cluster, versions=2, with_events=False)
    worker, server = cluster.start_worker(ready=False), cluster.serve()
    worker.wait_ready()
    cluster.produce("events", [{"user_id": "u", "type": "click"}])
    wait_until(lambda: cluster.consume("dead-letters"), "the dead letter")
    worker.stop()
    cluster.produce("events", [{"user_id": "u", "item_id": n, "type": "click"} for n in range(600)])
    (cluster.folder / "home/models/2/rank.onnx").write_text("damaged")
    stores.deployments.want("test", "promote", lambda state: state.active.promoted(2))
    page.goto(f"http://127.0.0.1:{server.port}/#user=u")

    lag = page.locator(".figure", has_text="Lag").locator("strong")
    expect(lag).to_have_text("600")
    expect(page.locator("#dead-letters")).to_contain_text("Dead letters: 1")
    expect(page.locator("#dead-letters")).to_contain_text("a click event needs an item_id")
    expect(page.locator("#problems")).to_contain_text("The last swap was refused")
    expect(page.locator("#list tbody tr")).to_have_count(20)

    server.process.send_signal(signal.SIGSTOP)
    page.get_by_label("User id").fill("another")
    page.get_by_label("User id").press("Enter")
    expect(page.locator("#list")).to_be_empty()
    expect(page.locator("#problems")).to_contain_text("out of date: the server gave no answer")
    expect(page.locator("#summary")).to_contain_text("no answer")
    expect(lag).to_have_text("\N{EN DASH}")


def test_the_evaluation_names_its_model_marks_the_winner_and_fits_a_phone(page):
    def measured(value):
        return dict.fromkeys(
            ("hit_rate", "ndcg", "mrr"), Estimate(value, value - 0.01, value + 0.01)
        )

    ranking = Slice(
        500, {"model": measured(0.1), "trending": measured(0.05), "session kNN": measured(0.2)}
    )
    tasks = {"click": Task(90, {"model": {"auc": Estimate(0.7)}}, [(0.1, 0.1), (0.5, 0.6)])}
    lead = Lead("session kNN", Estimate(-0.1, -0.12, -0.08))
    page.set_viewport_size(PHONE)
    page.set_content(
        render(
            Report("time", 10, 9000, ranking, lead, {"1-4": ranking}, "impression", tasks), MARKUP
        )
    )

    expect(page.locator("h1")).to_have_text(f"Evaluation of {MARKUP}")
    expect(page.locator("tr.best td:nth-child(3)")).to_have_text(["session kNN"] * 2)
    scales = page.evaluate("[...document.images].map((each) => each.width / each.naturalWidth)")
    assert (fits_the_screen(page), len(scales), min(scales) > 0.95) == (True, 3, True)
