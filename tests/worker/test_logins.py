"""`identify` through the worker, the API and the commands."""

import asyncio
import json

import pytest

from stream_app.live.requests import Request
from stream_app.settings import Settings
from stream_app.web.batcher import Batcher
from tests.store.plain_store import click, identify
from tests.support.checks import committed, event
from tests.support.servers import wait_until
from tests.worker.test_forgetting import everything_stored, last_record
from tests.worker.test_in_process import SENDER, records, worker_on


def login(user, previous, **fields):
    return {"user_id": user, "type": "identify", "previous_id": previous, **fields}


@pytest.mark.slow
def test_a_login_gives_one_list_and_a_tombstone_and_either_id_erases_both(cluster, trained):
    trained.install(cluster, with_events=False)
    cluster.start_worker()

    def send(*messages):
        cluster.produce("events", messages, key=lambda message: message["user_id"])

    earlier = [event("visitor", f"t{n}", timestamp=n) for n in (1, 2, 3)]
    earlier.append(event("alice", "t4", timestamp=4))
    send(*earlier)
    cluster.wait_for_sequences({"visitor": 3, "alice": 1})
    send(login("alice", "visitor", timestamp=5))
    cluster.wait_for_sequences({"alice": 5})
    send(*earlier, event("visitor", "t6", timestamp=6))
    wait_until(lambda: committed(cluster) == 10, "the offsets")
    assert cluster.last_lists()["alice"]["sequence"] == 6
    assert last_record(cluster, "recommendations", "visitor") is None

    (shown,) = cluster.json("user", "show", "visitor")
    assert (shown["user_id"], shown["previous_ids"]) == ("alice", ["visitor"])
    assert [each["item_id"] for each in shown["events"]] == ["t1", "t2", "t3", "t4", "t6"]
    one, other = cluster.json("recommend", "visitor", "alice", "--publish")
    assert (one, one["user_id"], one["strategy"]) == (other, "alice", "model")
    assert last_record(cluster, "recommendations", "visitor") is None

    assert "5 events" in cluster.run("user", "forget", "visitor")
    send(*earlier, login("alice", "visitor", timestamp=5))
    wait_until(lambda: committed(cluster) == 15, "the replay")
    assert last_record(cluster, "recommendations", "alice") is None
    assert not any(each in everything_stored(cluster) for each in ("alice", "visitor"))


def test_a_refused_login_is_a_dead_letter_and_another_workers_login_is_noticed(tmp_path):
    context, _, processor = worker_on(Settings(home=tmp_path))
    batch = records(event("phone", "a"), login("bob", "tv"), login("carol", "pad"))
    processor.process(batch, SENDER)
    ((_, letter),) = processor.process(records(login("bob", "carol")), SENDER).refused.dead_letters
    assert "two known users" in json.loads(letter)["cause"]

    revisions = context.stores.events.revisions(["phone"])
    context.stores.events.append([identify("alice", "phone")])
    context.histories.drop(["phone"])
    assert processor.current_lists(revisions).records == []
    ((key, value),) = processor.process(records(event("phone", "b")), SENDER).lists.records
    assert (key, json.loads(value)["sequence"]) == (b"alice", 3)


def test_the_api_answers_for_either_id_with_the_users_newest_list(tmp_path):
    context, _, _ = worker_on(settings := Settings(home=tmp_path))

    async def answers():
        scoring = asyncio.create_task((batcher := Batcher(context)).run())
        asked = (batcher.answer(Request(each, settings.ask())) for each in ("visitor", "alice"))
        lists = await asyncio.gather(*asked)
        scoring.cancel()
        return [(each.user_id, each.sequence) for each in lists]

    context.stores.events.append([click("visitor", "a")])
    assert asyncio.run(answers()) == [("visitor", 1), ("alice", 0)]
    for sequence, new in enumerate([identify("alice", "visitor"), click("visitor", "b")], 2):
        context.stores.events.append([new])
        assert asyncio.run(answers()) == [("alice", sequence)] * 2


def test_an_import_joins_ids_and_names_what_it_refuses(site):
    rows = ["visitor,a,click,1,", "alice,,identify,2,visitor", "bob,,identify,3,tv"]
    rows += ["visitor,b,click,4,", "bob,,identify,5,alice"]
    file = site.write("log.csv", "\n".join(["user_id,item_id,type,timestamp,previous_id", *rows]))
    done = site.attempt("import", file)
    assert "stored 4 events (2 click, 2 identify), 0 already" in done.stdout
    assert "skipped 1 identify (user_id and previous_id are two known users" in done.stderr
