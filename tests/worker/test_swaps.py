"""The operator's commands, on two workers under load."""

import dataclasses
import json
import random
import shutil
import subprocess
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import chain

import msgspec
import numpy as np
import pytest

from engine.runtime.export import write_bundle
from engine.runtime.tables import Tables
from schemas.errors import StreamrecError
from schemas.event_types import EventType
from schemas.recommendation import DEFAULT_SURFACE
from stream_app.live.recommenders import policy_of
from stream_app.operations.rollout import Rollout
from stream_app.settings import Settings
from stream_app.store.registry import Origin
from tests.support.checks import committed, event, stored_events, until_last_list
from tests.support.models import history_of, recommender_of, write_events
from tests.support.servers import wait_until
from tests.support.site import PROGRAM, assert_same_list


@pytest.fixture
def stores(cluster, trained):
    """Versions 1 and 2 differ in size and vocabulary."""
    installed = trained.install(cluster)
    installed.bundles.add(*trained.other_version())
    return installed


def two_workers(cluster, **second):
    workers = [cluster.start_worker(ready=False), cluster.start_worker(ready=False, **second)]
    wait_until(lambda: all(w.metric("streamrec_partitions") == 2 for w in workers), "the group")
    return workers


@contextmanager
def load(cluster, events, rate):
    command = [
        PROGRAM,
        "send",
        write_events(cluster.folder / "load.jsonl", events),
        f"--rate={rate}",
    ]
    with subprocess.Popen(command, env=cluster.environment(), stdout=subprocess.DEVNULL) as sender:
        wait_until(lambda: committed(cluster), "the first events")
        yield
    wait_until(lambda: committed(cluster) == len(events), "the offsets")
    assert sender.returncode == 0


@pytest.mark.slow
def test_twenty_swaps_lose_no_event_and_mix_no_versions(cluster, stores, trained):
    workers, sent = two_workers(cluster), until_last_list(trained.future)
    switches = Counter()
    rollout = Rollout(stores, lambda worker, plan: switches.update([worker]))
    with load(cluster, sent, len(sent) / 15):
        for swap in range(20):
            version = rollout.promote(2 - swap % 2).version
            assert [w.metric("streamrec_model_version") for w in workers] == [version] * 2
    assert list(switches.values()) == [20, 20]
    assert stored_events(cluster) == len(trained.past) + len(sent)

    by_user = defaultdict(list)
    for each in trained.past + sent:
        by_user[each.user_id].append(each)
    lists = cluster.consume("recommendations")
    assert {each["user_id"]: each["sequence"] for each in lists} == {
        each.user_id: len(by_user[each.user_id]) for each in sent
    }
    profiles = {user.user_id: user.attributes for user in trained.whole.users}
    for version, bundle in (("1", trained.bundle), ("2", trained.other)):
        recommender = recommender_of(bundle, policy=policy_of(Settings(**cluster.settings)))
        recommender.update_catalogue(chain.from_iterable(stores.catalogue.changes(0)))
        own = [
            each
            for each in lists
            if each["model_version"] == version and each["strategy"] == "model"
        ]
        for published in random.Random(0).sample(own, 100):
            user = published["user_id"]
            history = history_of(user, by_user[user][: published["sequence"]], profiles[user])
            (fresh,) = recommender.recommend([history], 20)
            fresh.model_version = version
            fresh.name(DEFAULT_SURFACE)
            assert_same_list(published, msgspec.to_builtins(fresh))


def test_a_bad_bundle_or_store_is_named_and_the_old_model_keeps_serving(cluster, stores, trained):
    arrays = trained.model.tables.arrays()
    tables = Tables.of(arrays | {"item_vectors": arrays["item_vectors"] * np.float32("nan")})
    manifest = write_bundle(
        dataclasses.replace(trained.model, tables=tables), cluster.folder / "nan"
    )
    stores.bundles.add(cluster.folder / "nan", manifest, Origin("test"))
    own = shutil.copytree(cluster.folder / "home/models", cluster.folder / "own-store")
    workers, sent = two_workers(cluster, model_store=own), until_last_list(trained.future)

    def refused(version, cause):
        with pytest.raises(StreamrecError, match=rf"worker \S+: .*{cause}"):
            Rollout(stores).promote(version)
        assert [worker.metric("streamrec_model_version") for worker in workers] == [1, 1]

    with load(cluster, sent, len(sent) / 6):
        refused(3, "NaN")
        (own / "2/index.safetensors").write_bytes((own / "2/index.safetensors").read_bytes()[::-1])
        refused(2, "index.safetensors does not match")
        (own / "2/tables.safetensors").write_bytes(b"")
        refused(2, "tables.safetensors does not match")
        (own / "2/manifest.json").write_text(json.dumps({"format_version": 99}))
        refused(2, "has format 99")
        shutil.rmtree(own)
        done = cluster.attempt("model", "promote", 2)
    assert done.returncode == 1
    assert "the model store has no 2/manifest.json" in done.stderr.splitlines()[-1]
    assert "Last change undone by worker" in cluster.run("status")
    assert [worker.get("/readyz")[0] for worker in workers] == [200, 200]
    assert stores.deployments.current().active.version == 1


def test_a_canary_is_sticky_and_measured_and_a_rollback_republishes(cluster, stores, trained):
    idle = cluster.status()
    assert "no worker is running" in idle["problems"][0]
    assert idle["problems"][1] == f"the topic {cluster.topic('events')} does not exist"
    two_workers(cluster)
    Rollout(stores).promote(2)
    Rollout(stores).promote(1)
    done = cluster.attempt("model", "canary", "trending", "--percent", 30)
    assert done.stderr.count("serves version 1, and trending for 30% of the users") == 2
    sent = [each for each in trained.future if each.type != EventType.IMPRESSION]
    with load(cluster, sent, len(sent) / 5):
        status = cluster.status()
    assert (status["problems"], len(status["partitions"])) == ([], 4)
    assert [each["partitions"] for each in status["workers"].values()] == [2, 2]
    assert all(each["lists_per_second"] and each["p99_ms"] for each in status["workers"].values())

    lists, arms = cluster.consume("recommendations"), defaultdict(set)
    for each in lists:
        arms[each["model_version"] or "trending"].add(each["user_id"])
    assert not arms["1"] & arms["trending"]
    assert len(arms["trending"]) / len(arms["1"]) == pytest.approx(30 / 70, rel=0.35)
    assert cluster.json("recommend", min(arms["trending"]))[0]["strategy"] == "trending"

    def counted():
        return sum(arm.counts[:, 0].sum() for arm in stores.quality.beside("1", 1))

    wait_until(lambda: counted() == len(lists), "the workers' reports")
    (period,) = cluster.json("model", "show", 1)[0]["live"]
    for arm, (judged, hits, listed) in counted_from_the_topic(trained.past, sent, lists).items():
        measured = period["arms"][arm]
        assert (measured["judged"], measured["items_listed"]) == (
            judged,
            pytest.approx(listed, abs=1),
        )
        assert measured["hit_rate"]["value"] == pytest.approx(hits / judged, abs=1e-5)
    assert period["difference"]["low"] > 0
    assert "less that of trending" in cluster.run("model", "show", 1)

    assert "Republished 50 lists" in cluster.run("model", "rollback", "--republish", "--users", 50)
    replaced = Counter(each["model_version"] for each in cluster.last_lists().values())
    assert 20 < replaced["2"] < 50
    cluster.produce("events", [event(min(arms["1"]), None, "refresh")])
    wait_until(lambda: cluster.last_lists()[min(arms["1"])]["model_version"] == "2", "version 2")


def counted_from_the_topic(past, sent, lists):
    """Each arm's judged lists, hits and distinct items, from the topic alone."""
    by_user, later = defaultdict(list), defaultdict(list)
    for each in past + sent:
        by_user[each.user_id].append(each)
    counts, listed = defaultdict(Counter), defaultdict(set)
    for each in reversed(lists):
        own, sequence = by_user[each["user_id"]], each["sequence"]
        arm, top = each["model_version"] or "trending", [i["item_id"] for i in each["items"][:10]]
        until = (later[each["user_id"]] or [len(own)])[-1]
        later[each["user_id"]].append(sequence)
        moves = [e.item_id for e in own[sequence:until] if e.type <= EventType.FAVOURITE]
        moves = [item for item in moves if item != own[sequence - 1].item_id]
        counts[arm].update(judged=bool(moves), hits=bool(moves) and moves[0] in top)
        listed[arm].update(top)
    return {arm: (own["judged"], own["hits"], len(listed[arm])) for arm, own in counts.items()}
