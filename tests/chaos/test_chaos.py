import pytest

from tests.chaos.faulty_worker import COMMIT_FIRST
from tests.chaos.run import installation, schedule, under_load
from tests.conftest import started
from tests.support.servers import Kafka, Postgres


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
        names = schedule(kills=6, rounds=1, seed=1)
        broken, compared = under_load(faults, load, 100, lambda: list(map(faults.apply, names)))
    assert (broken, compared > 200, faults.done["kill_between_steps"]) == ({}, True, 5)


def test_the_verifier_notices_offsets_that_are_committed_first(tmp_path, kafka, postgres, trained):
    with installation(tmp_path, kafka, postgres, trained, users=50, seed=2) as (faults, load):
        faults.leave()
        broken, _ = under_load(faults, load, 300, lambda: faults.kill_between_steps(COMMIT_FIRST))
    assert "an event is lost" in broken
