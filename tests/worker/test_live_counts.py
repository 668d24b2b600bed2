"""What one worker stores reaches every process's lists."""

import msgspec

from stream_app.ingest.importer import store_events
from stream_app.operations.rollout import Rollout
from stream_app.settings import Settings
from stream_app.store.registry import Origin
from stream_app.store.stores import Stores
from tests.support.servers import wait_until


def test_a_new_article_is_listed_by_the_worker_the_api_and_the_command(cluster, news):
    stores = Stores(Settings(**cluster.settings), create=True)
    store_events(stores.events, news.past)
    Rollout(stores).promote(stores.bundles.add(news.folder, news.bundle.manifest, Origin("test")))
    cluster.start_worker()
    server, reader = cluster.serve(), news.past[-1].user_id
    assert "breaking" not in server.get(f"/recommendations/{reader}")[1]

    rush = [msgspec.to_builtins(event.to_message()) for event in news.rush("breaking", readers=30)]
    cluster.produce("events", rush, key=lambda message: message["user_id"])
    cluster.wait_for_sequences({message["user_id"]: 2 for message in rush})
    cluster.produce("events", [{"user_id": reader, "type": "refresh"}])
    assert "breaking" in str(cluster.wait_for_sequences({reader: 3})[reader]["items"][:3])
    wait_until(
        lambda: "breaking" in server.get(f"/recommendations/{reader}?k=3")[1], "the API's counts", 5
    )
    assert "breaking" in cluster.run("recommend", reader, "--k=3")
