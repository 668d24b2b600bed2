"""Records posted over HTTP reach a worker through Kafka, and its lists reach every surface."""

import json

from stream_app.settings import Settings
from stream_app.store.stores import Stores
from tests.support.servers import wait_until

WRITER, READER = {"Authorization": "Bearer write"}, {"Authorization": "Bearer read"}
TOKENS = {"api_token": "read", "ingest_token": "write"}
SETTINGS = """
[surfaces.deals]
publish = true
list_size = 3
filter = "price < 10"
[surfaces.search]
list_size = 50
"""


def event(user_id, item_id, **fields):
    return {"user_id": user_id, "item_id": item_id, "type": "click"} | fields


def test_posted_records_give_lists_on_each_published_surface_until_their_user_is_gone(
    cluster, trained
):
    trained.install(cluster, with_events=False)
    cluster.write("streamrec.toml", SETTINGS)
    assert "a token of its own" in cluster.error("serve", "--ingest", api_token="read")
    worker, server = cluster.start_worker(ready=False), cluster.serve("--ingest", **TOKENS)
    stores = Stores(Settings(**cluster.settings))

    def last(topic):
        return {key: value and json.loads(value) for key, value in cluster.records(topic)}

    def offered(user_id):
        own = last("recommendations.deals").get(user_id)
        return own and [item["item_id"] for item in own["items"]]

    assert [server.post("/events", [], **each)[0] for each in ({}, READER, WRITER)] == [
        401,
        401,
        202,
    ]
    assert server.get("/recommendations/u", **WRITER)[0] == 401
    status, text = server.post("/events", [event("lost", "t1"), event("lost", None)], **WRITER)
    assert (status, json.loads(text)["error"]) == (400, "events[1]: a click event needs an item_id")
    assert server.post("/events", b" " * (9 << 20), **WRITER)[0] in (413, None)

    prices = [{"item_id": f"t{n}", "price": n, "partial": True} for n in range(20)]
    assert server.post("/items", prices, **WRITER) == (202, '{"accepted":20,"skipped":0}')
    assert server.post("/users", {"user_id": "ann", "country": "DE"}, **WRITER)[0] == 202
    worker.wait_ready()
    wait_until(
        lambda: stores.catalogue.users(["ann"]) and stores.catalogue.items(["t19"])[0].attributes,
        "the records",
    )
    revision = stores.revisions().catalogue
    wait_until(
        lambda: all(
            own.catalogue >= revision for _, own in stores.deployments.live_workers().values()
        ),
        "the worker to follow",
    )
    assert server.post("/events", [event("ann", "t1"), event("anon", "t2")], **WRITER)[0] == 202
    wait_until(lambda: offered("ann") and offered("anon"), "the surface's lists")
    published, lists = last("recommendations.deals")["ann"], cluster.last_lists()
    assert (published["surface"], set(lists), len(lists["ann"]["items"])) == (
        "deals",
        {"ann", "anon"},
        20,
    )
    assert [int(item_id[1:]) < 10 for item_id in offered("ann")] == [True] * 3
    assert (
        cluster.topic("recommendations.search") not in cluster.admin.list_topics(timeout=9).topics
    )

    shown = {"list_id": published["list_id"], "type": "impression"}
    feedback = [event("ann", each, **shown) for each in offered("ann")[:2]]
    feedback += [
        event("ann", "t50", list_id=published["list_id"]),
        event("ann", "t51", surface="mail"),
    ]
    login = {"user_id": "ann", "type": "identify", "previous_id": "anon"}
    assert server.post("/events", [*feedback, login], **WRITER)[0] == 202
    wait_until(lambda: last("recommendations.deals")["anon"] is None, "the old id's tombstone")
    wait_until(lambda: len(stores.surface_quality.latest()) == 2, "the surfaces' events")
    assert [
        (each["surface"], each["arm"], each["events"]) for each in cluster.status()["surfaces"]
    ] == [
        ("deals", "1", {"click": 1, "impression": 2}),
        ("mail", "1", {"click": 1}),
    ]

    first = offered("ann")[0]
    stores.catalogue.set_blocked([first], True)
    wait_until(lambda: first not in offered("ann"), "a list without the blocked item", 60)
    cluster.run("user", "forget", "ann")
    assert (last("recommendations.deals")["ann"], last("recommendations")["ann"]) == (None, None)
