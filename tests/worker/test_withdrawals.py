"""Withdrawn and blocked items leave the lists that are already published."""

import json
from collections import Counter

from schemas.catalogue import Item, ItemUpdate
from stream_app.store.list_checks import ListChecks
from stream_app.store.tables import counters, list_checks
from tests.support.checks import event
from tests.support.servers import wait_until


def listed(message):
    return [item["item_id"] for item in message["items"]]


def test_only_lists_with_the_item_are_replaced_even_if_their_worker_is_gone(cluster):
    items = "id,title,genres\n" + "".join(f"{name},Old,Folk\n" for name in "abcde")
    cluster.run("import", cluster.write("items.csv", items), "--kind", "items")
    first = cluster.start_worker()
    offered, spared = [f"u{n}" for n in range(30)], ["v0", "v1"]
    cluster.produce(
        "events",
        [event(user, "a") for user in [*offered, "gone"]]
        + [event(user, item, "dislike") for user in spared for item in "bc"],
        key=lambda message: message["user_id"],
    )
    before = cluster.wait_for_sequences(
        dict.fromkeys([*offered, "gone"], 1) | dict.fromkeys(spared, 2)
    )
    assert all({"b", "c"} <= set(listed(before[user])) for user in offered)
    assert first.stop() == 0
    cluster.run("user", "forget", "gone")
    cluster.produce("recommendations", [b"not a list"], key=lambda _: "stranger")
    earlier = Counter(key for key, _ in cluster.records("recommendations"))

    cluster.run("item", "block", "b")
    cluster.run("import", cluster.write("1.csv", "id,available,partial\nc,no,yes"), "--kind=items")
    cluster.run("send", cluster.write("2.csv", "id,title,partial\nc,New,yes"), "--kind=items")
    worker = cluster.start_worker(republish__rate=20)

    def replaced():
        last = dict(cluster.records("recommendations"))
        return all(set(listed(json.loads(last[user]))) == {"a", "d", "e"} for user in offered)

    wait_until(replaced, "lists without the two items", 60)
    later = Counter(key for key, _ in cluster.records("recommendations"))
    assert set(later - earlier) == set(offered)
    stored = wait_until(lambda: cluster.sql("SELECT record FROM items WHERE record ~ 'New'"), "c")
    assert json.loads(stored[0][0]) == {
        "item_id": "c",
        "title": "New",
        "categories": ["Folk"],
        "available": False,
    }
    assert worker.stop() == 0


def test_a_withdrawal_is_checked_by_one_worker_and_once_more_for_late_lists(stores):
    checks, other_topic = ListChecks(stores.database, "a"), ListChecks(stores.database, "b")

    def let_pass(seconds):
        for column in (
            list_checks.c.claimed_ms,
            list_checks.c.checked_ms,
            counters.c.withdrawal_ms,
        ):
            stores.database.write(column.table.update().values({column: column - 1000 * seconds}))

    stores.catalogue.upsert_items([Item("i")])
    stores.catalogue.set_blocked(["i"], False)
    assert not checks.is_due()
    stores.catalogue.upsert_items([ItemUpdate("i", {"available": False})])
    for _ in ("at once", "for late lists"):
        assert checks.is_due()
        started_ms = checks.claim()
        assert (bool(started_ms), checks.claim(), checks.is_due()) == (True, None, False)
        checks.finish(started_ms)
        let_pass(21)
    stores.catalogue.upsert_items([Item("i", available=False)])  # as it was
    assert (checks.is_due(), other_topic.is_due()) == (False, True)

    stores.catalogue.set_blocked(["j"], True)
    assert checks.claim()
    let_pass(15)
    checks.renew()
    let_pass(15)
    assert not checks.is_due()
    let_pass(6)  # its worker was killed
    assert (checks.is_due(), bool(checks.claim())) == (True, True)
