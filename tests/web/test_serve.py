"""`streamrec serve`: the API, and the console in Chromium."""

import base64
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import jsonschema
import openapi_spec_validator
import pytest
from playwright.sync_api import expect, sync_playwright

from schemas.catalogue import Item, User
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.operations.rollout import Rollout
from tests.conftest import missing
from tests.support.site import assert_same_list

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def get(server, path, **headers):
    status, text = server.get(path, **headers)
    assert status == 200, text
    return json.loads(text)


def listed(server, path):
    return [item["item_id"] for item in get(server, f"/recommendations/{path}")["items"]]


def test_it_answers_as_recommend_does_and_follows_the_database(site, trained):
    stores, server = trained.install(site, versions=2), site.serve()
    flags = [
        "--k=7",
        "--category=Folk",
        "--category=Jazz",
        "--exclude=t1",
        "--queue=2",
        "--reasons",
    ]
    query = "k=7&category=Folk&category=Jazz&exclude=t1&queue=2&reasons=true"
    answer = get(server, f"/recommendations/u1?{query}")
    assert (answer, len(answer["items"]), len(answer["queue"])) == (
        site.json("recommend", "u1", *flags)[0],
        7,
        2,
    )
    document = get(server, "/openapi.json")
    openapi_spec_validator.validate(document)
    jsonschema.validate(answer, document | {"$ref": "#/components/schemas/Recommendation"})

    users = [f"u{n % 50}" for n in range(200)]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda user: get(server, f"/recommendations/{user}"), users))
    assert [each["user_id"] for each in answers] == users

    odd = "a/b c%2F?ü"
    assert get(server, f"/recommendations/{quote(odd, safe='')}")["strategy"] == "trending"
    stores.events.append([Event(odd, "t5", EventType.CLICK, 10**12)])
    assert_same_list(
        get(server, f"/recommendations/{quote(odd, safe='')}"), site.json("recommend", odd)[0]
    )

    for path, cause in (
        ("u1?k=0", "$.k"),
        ("u1?k=1001", "$.k"),
        ("u1?size=3", "size"),
        ("a%00", "NUL"),
        ("x" * 257, "256"),
    ):
        status, text = server.get(f"/recommendations/{path}")
        assert (status, cause in json.loads(text)["error"]) == (400, True), text
    assert server.get("/recommendations/u1", Host="elsewhere.example")[0] == 403

    Rollout(stores).promote(2)
    assert get(server, "/recommendations/u1")["model_version"] == "2"
    best = [listed(server, user)[0] for user in ("u1", "stranger")]
    site.run("item", "block", *best)
    Rollout(stores).roll_back()
    stores.catalogue.upsert_items(Item(each, "again") for each in best)
    assert not set(best) & {*listed(server, "u1"), *listed(server, "stranger")}
    assert site.run("item", "blocked").split() == sorted(set(best))
    site.run("item", "unblock", *best)
    assert best[1] in listed(server, "stranger")

    site.run("user", "forget", "u1")
    assert (get(server, "/recommendations/u1")["strategy"], server.stop()) == ("trending", 0)


def test_another_address_needs_a_token_and_then_every_request_does(site):
    assert "needs a token" in site.error("serve", "--http-host", "0.0.0.0")
    server = site.serve(api_token_file=site.write("token", "hush\n"))
    basic = f"Basic {base64.b64encode(b'me:hush').decode()}"
    for path in ("/", "/recommendations/u", "/console/overview", "/console/user?user=u"):
        statuses = [
            server.get(path, Authorization=each)[0]
            for each in ("", "Bearer no", "Basic !", "Bearer hush", basic)
        ]
        assert statuses == [401, 401, 401, 200, 200]
    assert "hush" not in server.log


@pytest.fixture
def page():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])
        yield browser.new_page()
        browser.close()


def test_the_console_shows_models_and_a_user_and_markup_stays_text(site, trained, page):
    stores, troubles, hosts = trained.install(site), [], set()
    stores.catalogue.upsert_items(Item(f"t{n}", f"{MARKUP} {n}") for n in range(300))
    stores.catalogue.upsert_users([User(MARKUP, {MARKUP: MARKUP})])
    stores.events.append(
        Event(MARKUP, f"t{n}", EventType.PLAY, trained.past[-1].timestamp + n) for n in (1, 2, 3)
    )
    server = site.serve(api_token="hush")
    for name in ("dialog", "pageerror", "console"):
        page.on(name, lambda trouble: troubles.append(trouble))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2].rpartition("@")[2]))
    page.goto(f"http://me:hush@127.0.0.1:{server.port}/")

    expect(page.locator("#serving")).to_have_text("Serving version 1")
    expect(page.locator("#versions tbody tr")).to_contain_text("active")
    expect(page.locator("#problems")).to_contain_text("no worker is running")
    page.get_by_role("button", name=MARKUP).click()
    expect(page.locator("#summary")).to_have_text(
        f"{MARKUP}: 3 events · {MARKUP} = {MARKUP} · list from model 1"
    )
    expect(page.locator("#history tbody tr").first).to_contain_text(f"{MARKUP} 3")
    expect(page.locator("#list tbody tr")).to_have_count(20)
    expect(page.locator("#list tbody tr").first).to_contain_text(f"play: {MARKUP}")
    assert page.locator("img, b").count() == 0

    page.get_by_label("User id").fill("nobody")
    page.keyboard.press("Enter")
    expect(page.locator("#history")).to_have_text("Nothing is stored of this user.")
    assert (troubles, hosts) == ([], {f"127.0.0.1:{server.port}"})
    server.stop()
    expect(page.locator("#problems")).to_contain_text("out of date")
