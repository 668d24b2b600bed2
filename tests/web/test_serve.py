"""`streamrec serve`: lists, and who may ask for them."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import jsonschema
import openapi_spec_validator

from schemas.catalogue import Item
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.operations.rollout import Rollout
from tests.support.site import assert_same_list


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
