"""The registry, the deployment, the lease and the model store."""

import threading
import time

import fsspec
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from schemas.errors import StreamrecError
from stream_app.operations.rollout import Rollout, prune
from stream_app.settings import Settings
from stream_app.store import deployment, lease, tables
from stream_app.store.deployment import WorkerReport
from stream_app.store.plan import Plan
from stream_app.store.quality import Tally
from stream_app.store.registry import Origin
from stream_app.store.stores import Stores
from tests.support.servers import wait_until


def add(stores, trained, count=1):
    for _ in range(count):
        stores.bundles.add(trained.folder, trained.bundle.manifest, Origin("me"))


def promote(stores, version):
    return stores.deployments.want("me", "promote", lambda state: state.active.promoted(version))


def age(stores, column, milliseconds, *conditions):
    stores.database.write(
        column.table.update().where(*conditions).values({column: column - milliseconds})
    )


def test_a_plan_is_active_only_once_every_live_worker_serves_it(stores, trained):
    add(stores, trained, 2)
    deployments, first = stores.deployments, promote(stores, 1)
    deployments.report("a", first.number, WorkerReport())
    deployments.report("b", 0, WorkerReport())
    assert deployments.settle().active.version is None
    age(
        stores, tables.workers.c.seen_ms, deployment.WORKER_TIMEOUT_MS, tables.workers.c.name == "b"
    )
    assert deployments.settle().active == first
    deployments.refuse(promote(stores, 2), "a", "why")
    assert deployments.settle() == deployment.Deployment(first, first, "a: why")
    assert [(entry.actor, entry.action, entry.version) for entry in stores.audit.entries(4)] == [
        ("me", "promote", 1),
        ("workers", "serve", 1),
        ("me", "promote", 2),
        ("a", "refuse", 2),
    ]


def test_rollbacks_go_ever_further_back_and_keep_a_holdout():
    plan = Plan().promoted(1).with_canary("trending", 5).promoted(2).promoted(3).rolled_back()
    assert (plan.version, plan.pinned, plan.canary) == (2, True, "trending")
    assert (plan.rolled_back().version, plan.promoted(4).pinned) == (1, False)
    with pytest.raises(StreamrecError, match="no earlier version"):
        plan.rolled_back().rolled_back()
    assert Plan().promoted(1).with_canary(2, 5).rolled_back().versions == [1]
    assert Plan().promoted(1).with_canary(2, 5).promoted(2).versions == [2]


def test_a_rollback_during_a_promotion_returns_to_what_was_active(stores, trained):
    add(stores, trained, 3)
    for version in (1, 2):
        promote(stores, version)
        stores.deployments.settle()
    promote(stores, 3)
    assert Rollout(stores).roll_back().version == 2


def test_a_worker_that_never_switches_undoes_the_change(stores, trained, monkeypatch):
    add(stores, trained)
    stores.deployments.report("slow", 0, WorkerReport())
    with pytest.raises(StreamrecError, match="slow did not switch in 0 s"):
        Rollout(stores, timeout_seconds=0).promote(1)
    assert stores.deployments.current().wanted == Plan()


def test_a_refused_change_waits_for_a_worker_that_was_just_switching(stores, trained):
    add(stores, trained)
    deployments, steps = stores.deployments, []
    deployments.report("late", 0, WorkerReport())

    def switch_late():
        plan = wait_until(
            lambda: deployments.current().switching and deployments.current().wanted, "it"
        )
        deployments.report("late", 0, WorkerReport(next_plan=plan.number))
        deployments.refuse(plan, "another", "why")
        for number in (plan.number, 0):
            time.sleep(0.3)
            steps.append(number)
            deployments.report("late", number, WorkerReport())

    threading.Thread(target=switch_late).start()
    with pytest.raises(StreamrecError, match="another: why"):
        Rollout(stores).promote(1)
    assert steps[1:] == [0]


def test_pruning_spares_what_is_in_use_and_the_rollback_target(stores, trained, tmp_path):
    add(stores, trained, 7)
    for version in (1, 2, 3):
        promote(stores, version)
        stores.deployments.settle()
    Rollout(stores).canary(4, 10)
    assert prune(stores, "me", keep=1) == [1, 5, 6]
    assert sorted(path.name for path in (tmp_path / "models").iterdir()) == list("2347")
    assert [each.number for each in stores.registry.versions()] == [2, 3, 4, 7]
    with pytest.raises(StreamrecError, match="version 5 has been pruned"):
        promote(stores, 5)
    assert Rollout(stores).roll_back().earlier == ()


def test_a_broken_upload_is_never_listed_and_is_cleared_away(stores, trained, tmp_path):
    (tmp_path / "models/1").mkdir(parents=True)  # another database's
    (tmp_path / "empty").mkdir()
    with pytest.raises(StreamrecError, match="model store"):
        stores.bundles.add(tmp_path / "empty", trained.bundle.manifest, Origin("me"))
    prune(stores, "me", keep=1)
    assert (stores.registry.versions(pruned=True), (tmp_path / "models/2").exists()) == ([], True)
    age(stores, tables.models.c.created_ms, 7_200_000)
    prune(stores, "me", keep=1)
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["1"]


@pytest.fixture
def s3(monkeypatch):
    """A stand-in for S3, which refuses what its `allows` does not allow of a request."""
    moto = DomainDispatcherApplication(create_backend_app)

    def application(environment, respond):
        if server.allows(Request(environment)):
            return moto(environment, respond)
        denial = Response("<Error><Code>AccessDenied</Code></Error>", 403, mimetype="text/xml")
        return denial(environment, respond)

    server = make_server("127.0.0.1", 0, application, threaded=True)
    server.allows = lambda request: True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "hush",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setattr("s3fs.S3FileSystem.cachable", False)
    yield server
    server.shutdown()


def test_bundles_live_in_s3_and_an_outage_is_named(trained, tmp_path, s3):
    stores = Stores(Settings(home=tmp_path, model_store="s3://bucket/models"), create=True)
    add(stores, trained, 2)
    assert Rollout(stores).promote(2).version == 2
    assert prune(stores, "me", keep=1) == [1]
    assert (stores.bundles.has(1), stores.bundles.has(2)) == (False, True)
    assert not (tmp_path / "models").exists()
    s3.shutdown()
    s3.server_close()
    with pytest.raises(StreamrecError, match=r"cannot use the model store: .*connect"):
        stores.bundles.load(2)


def test_credentials_for_one_prefix_of_a_bucket_are_enough(trained, tmp_path, s3):
    def within_prefix(request):
        if request.path.rstrip("/") != "/shared":
            return request.path.startswith("/shared/models/")
        return request.args.get("prefix", "").startswith("models/") or "delete" in request.args

    fsspec.filesystem("s3").mkdir("shared")
    s3.allows = within_prefix
    stores = Stores(Settings(home=tmp_path, model_store="s3://shared/models"), create=True)
    stores.bundles.require_writable()
    add(stores, trained, 2)
    stores.bundles.require_files(2)
    assert Rollout(stores).promote(2).version == 2
    assert (prune(stores, "me", keep=1), stores.bundles.has(1)) == ([1], False)


def test_the_lease_stops_a_second_trainer_and_outlives_no_killed_one(stores, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.1)
    with stores.lease.held("a"):
        assert stores.lease.last_run().outcome == "running"
        with pytest.raises(lease.LeaseHeldError, match="a is running"), stores.lease.held("b"):
            pass
    killed = {"expires_ms": stores.database.dialect.now_ms + 700}
    stores.database.write(tables.trainer.update().values(killed))
    started = time.monotonic()
    with stores.lease.held("b"):
        assert time.monotonic() - started > 0.6
        with pytest.raises(StreamrecError, match="took the lease over"):
            stores.lease.confirm("a")
    assert stores.lease.last_run().outcome == "interrupted"


def test_workers_quality_adds_up_and_counts_an_item_once(stores):
    def report(start):
        tally = Tally(listed={f"item-{n}" for n in range(start, start + 60_000)})
        tally.counts[3] = [5, 1, 4, 2]
        stores.quality.add({(7, "1"): tally, (7, "trending"): Tally(listed={"a"})})

    workers = [threading.Thread(target=report, args=[start]) for start in (0, 20_000, 40_000)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, workers))
    ours, other = stores.quality.beside("1", plans=1)
    assert ours.counts.sum(0).tolist() == [15, 3, 12, 6]
    assert (ours.items_listed, other.items_listed) == (pytest.approx(100_000, rel=0.01), 1)
