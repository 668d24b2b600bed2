"""Surfaces, filters, related items, baskets and ranking: over HTTP, and by their commands."""

import json
import uuid
from urllib.parse import quote

import jsonschema
import openapi_spec_validator
import pytest

from tests.support.site import Site

SETTINGS = """
[surfaces.deals]
list_size = 4
filter = "price < 50"
[surfaces.typo]
filter = "prise < 50"
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory, trained):
    site = Site(tmp_path_factory.mktemp("shop"))
    site.write("streamrec.toml", SETTINGS)
    site.stores = trained.install(site)
    site.stores.catalogue.upsert_items(
        item.updated({"price": int(item.item_id[1:])}) for item in trained.whole.items
    )
    site.server = site.serve()
    yield site
    site.close()


def answer(response):
    status, text = response
    assert status == 200, text
    return json.loads(text)


def ids(message):
    return [item["item_id"] for item in message["items"]]


def test_every_request_takes_a_surface_a_filter_a_length_and_fields(shop):
    server, document = shop.server, answer(shop.server.get("/openapi.json"))
    openapi_spec_validator.validate(document)
    query = f"surface=deals&k=3&fields=title,price&filter={quote('price >= 40')}"
    body = {"surface": "deals", "k": 3, "fields": ["title", "price"], "filter": "price >= 40"}
    for message in (
        answer(server.get(f"/recommendations/u1?{query}")),
        answer(server.get(f"/recommendations/stranger?{query}")),
        answer(server.get(f"/items/t7/related?{query}")),
        answer(server.post("/recommendations", body | {"events": [{"item_id": "t7"}]})),
        answer(
            server.post("/rank", body | {"user_id": "u1", "item_ids": [f"t{n}" for n in range(99)]})
        ),
    ):
        jsonschema.validate(message, document | {"$ref": "#/components/schemas/Recommendation"})
        assert (message["surface"], message["list_id"][:8], len(message["items"])) == (
            "deals",
            "deals:1:",
            3,
        )
        assert all(
            40 <= item["price"] < 50 and ", by " in item["title"] for item in message["items"]
        )


def test_the_commands_answer_as_the_api_does(shop):
    server, flags, query = (
        shop.server,
        ["--surface=deals", "--filter=price > 9"],
        "surface=deals&filter=price%3E9",
    )
    assert shop.json("recommend", "u1", *flags) == [
        answer(server.get(f"/recommendations/u1?{query}"))
    ]
    related = answer(server.get(f"/items/t7/related?user_id=u1&{query}"))
    assert shop.json("related", "t7", "--user=u1", *flags) == [related]
    ranked = answer(server.post("/rank", {"user_id": "u1", "item_ids": ["ghost", "t9", 5, "t200"]}))
    assert shop.json("rank", "u1", "ghost", "t9", "5", "t200") == [ranked]
    assert ranked["items"][2:] == [
        {"item_id": e, "score": 0.0, "unknown": True} for e in ("ghost", "5")
    ]


def test_a_basket_changes_a_list_and_stores_nothing(shop):
    before, events = (
        answer(shop.server.get("/recommendations/u1")),
        [{"item_id": "t251", "type": "cart"}] * 3,
    )
    supposed = answer(shop.server.post("/recommendations", {"user_id": "u1", "events": events}))
    assert (supposed["strategy"], ids(supposed) != ids(before)) == ("model", True)
    assert answer(shop.server.get("/recommendations/u1")) == before
    assert answer(shop.server.post("/recommendations", {}))["strategy"] == "trending"


def test_parameters_do_what_was_meant(shop):
    usual = ids(answer(shop.server.get("/recommendations/u1")))
    assert ids(answer(shop.server.get("/recommendations/u1?category=&filter=&k="))) == usual
    many = "&".join(f"exclude={uuid.uuid4()}" for _ in range(999))
    rest = ids(answer(shop.server.get(f"/recommendations/u1?{many}&exclude={usual[0]},{usual[1]}")))
    assert (len(rest), set(rest) & set(usual[:2])) == (20, set())


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/recommendations/u1?surface=home", None, "'home' is not one of default, deals, typo"),
        ("/recommendations/u1?surface=typo", None, "surface typo: no filter can read 'prise'"),
        ("/recommendations/u1?filter=colour%3D1", None, "no filter can read 'colour'"),
        ("/items/t1/related?filter=price%3D%27a%27", None, "'price' holds a number"),
        ("/recommendations/u1?fields=titel", None, "no item has a field 'titel'"),
        ("/recommendations", {"events": [{"item_id": 1}, {"type": "cart"}]}, "events[1]: a cart"),
        ("/recommendations", {"events": [{"item_id": 1, "type": "buy"}]}, "events[0]: type is not"),
        ("/rank", {"user_id": "u1", "item_ids": ["t1"] * 1001}, "<= 1000"),
        ("/rank", {"user_id": "u1"}, "item_ids"),
        ("/rank", b"[", "object"),
        ("/rank?k=1", {"item_ids": []}, "in the body"),
    ],
)
def test_a_mistake_gets_a_400_that_names_it(shop, path, body, cause):
    status, text = shop.server.get(path) if body is None else shop.server.post(path, body)
    assert (status, cause in json.loads(text)["error"]) == (400, True), text


def test_records_are_refused_without_ingest(shop):
    status, text = shop.server.post("/events", {"user_id": "u", "item_id": "i", "type": "click"})
    assert (status, "--ingest" in text) == (404, True)
