import pytest

from tests.chaos.faulty_worker import COMMIT_FIRST
from tests.chaos.run import installation, under_load
from tests.conftest import started
from tests.support.citus import running_citus
from tests.support.servers import Kafka, Postgres

EACH_FAULT = [
    ("expire_offsets",),
    ("swap",),
    ("batch_cut_off", "broker_down"),
    ("pack",),
    ("import_file",),
    ("database_read_only", "topic_narrowed"),
    ("wake_publish_and_die",),
    ("broker_moved", "table_locked"),
    ("add_partitions",),
    ("database_frozen", "kill"),
    ("publishes_refused", "database_down"),
    ("recreate_topic",),
    ("broker_frozen", "worker_paused"),
    *[("kill_between_steps",)] * 5,
]


@pytest.fixture
def own_kafka():
    yield from started(Kafka)


@pytest.fixture
def own_postgres():
    yield from started(Postgres)


@pytest.mark.timeout(600)
def test_nothing_is_lost_through_every_fault(tmp_path, own_kafka, own_postgres, trained):
    with installation(tmp_path, own_kafka, own_postgres, trained, users=400, seed=1) as (
        faults,
        load,
    ):
        broken, compared = under_load(
            faults, load, 100, lambda: list(map(faults.apply, EACH_FAULT))
        )
    assert (broken, compared > 200, faults.done["kill_between_steps"]) == ({}, True, 5)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_nothing_is_lost_on_citus_while_a_node_fails_or_joins(tmp_path, kafka, trained):
    planned = "pack node_down kill_between_steps add_node import_file database_down pack kill"
    with (
        running_citus() as citus,
        installation(tmp_path, kafka, citus, trained, users=400, seed=3) as (faults, load),
    ):
        broken, compared = under_load(
            faults, load, 100, lambda: [faults.apply((name,)) for name in planned.split()]
        )
        nodes = "SELECT DISTINCT nodeport FROM citus_shards"
        assert (broken, compared > 200, len(faults.site.sql(nodes))) == ({}, True, 3)


@pytest.mark.slow
def test_the_verifier_notices_offsets_that_are_committed_first(tmp_path, kafka, postgres, trained):
    with installation(tmp_path, kafka, postgres, trained, users=50, seed=2) as (faults, load):
        faults.leave()
        broken, _ = under_load(faults, load, 300, lambda: faults.kill_between_steps(COMMIT_FIRST))
    assert "an event is lost" in broken
