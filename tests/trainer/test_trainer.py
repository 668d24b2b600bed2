import dataclasses
import json
import subprocess
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest

from engine.evaluation import gate
from engine.log import Log
from engine.training.progress import silent
from engine.training.warm_start import UnlikeParentError, warm_start
from schemas.errors import StreamrecError
from stream_app.ingest.importer import store_events
from stream_app.operations.rollout import Rollout
from stream_app.settings import Settings
from stream_app.settings.sections import TrainerSettings
from stream_app.store import tables
from stream_app.store.lease import Run
from stream_app.store.stores import Stores
from stream_app.trainer import run
from stream_app.trainer.schedule import next_start
from stream_app.trainer.training import train_version
from tests.support.models import NOW_MS, small_config
from tests.support.servers import wait_until
from tests.support.site import PROGRAM


def with_new_items(events):
    """Ten items are replaced by ones that no model has seen."""
    renamed = {f"t{n}": f"new{n}" for n in range(10)}
    return [msgspec.structs.replace(e, item_id=renamed.get(e.item_id, e.item_id)) for e in events]


def verdict_on(**figures):
    results = {name: gate.Result(ndcg, 0, items) for name, (ndcg, items) in figures.items()}
    return gate.verdict(results, 9)


def trainer_of(site, stores, progress=silent, **options):
    return run.Trainer(Settings(**site.settings, trainer=options), stores, "trainer", progress)


@pytest.fixture
def stores(site, trained):
    installed = trained.install(site)
    store_events(installed.events, with_new_items(trained.future))
    return installed


def test_it_warm_starts_with_new_items_and_judges_on_events_that_neither_model_saw(
    site, stores, trained, monkeypatch
):
    judge, judged = gate.judge, {}

    def watched(split, candidate, active, progress):
        judged["first"] = split.data.times[split.is_test].min()
        judged["learned"] = [each.model.facts.newest_timestamp for each in (candidate, active)]
        return judge(split, candidate, active, progress)

    monkeypatch.setattr(gate, "judge", watched)
    trainer = trainer_of(site, stores)
    outcome = trainer.run()
    assert (outcome.outcome, outcome.version) == ("promoted", 2), outcome
    assert max(judged["learned"]) <= judged["first"]

    bundle = stores.bundles.load(2)
    assert "new3" in bundle.vocabulary.names.items
    assert bundle.manifest.facts.newest_timestamp == trained.future[-1].timestamp
    (shown,) = site.json("model", "show")
    assert (shown["version"], shown["parent"], shown["gate"]) == ("2", "1", "passed")
    assert "of the active model and" in shown["gate_reason"]
    assert trainer.run() == ("skipped", "0 new events, and it takes 1,000", None)


def test_a_worse_candidate_is_kept_with_its_reason_and_not_made_again(site, stores):
    crippled = {"training.max_epochs": 1, "training.learning_rate": 1e-6, "retrieval.counted": 0}
    crippled["loss.next"] = 0
    trainer = trainer_of(site, stores, warm_start=False, overrides=crippled)
    outcome = trainer.run()
    assert (outcome.outcome, stores.deployments.current().active.version) == ("rejected", 1)
    assert "is below" in stores.registry.version(2).origin.gate_reason
    assert stores.lease.last_run().reason == f"version 2: {outcome.reason}"
    assert trainer.run().outcome == "skipped"
    assert Rollout(stores).promote(2).version == 2  # the operator's word


@pytest.mark.parametrize(
    ("candidate", "passed", "words"),
    [
        ((0.2, 100), True, "0.2000 against 0.2000 of the active model and 0.1000 of trending"),
        ((0.19, 100), False, "below 0.2000 of the active model"),
        ((0.21, 49), False, "coverage collapsed to 49 items from 100 of the active model"),
        ((0.3, 49), True, "0.3000 against 0.2000 of the active model"),
    ],
)
def test_the_gate(candidate, passed, words):
    verdict = verdict_on(candidate=candidate, trending=(0.1, 12), active=(0.2, 100))
    assert (verdict.passed, words in verdict.reason) == (passed, True), verdict.reason


def test_trending_only_decides_where_no_model_is_active():
    assert verdict_on(candidate=(0.05, 30), trending=(0.1, 12), active=(0, 100)).passed
    assert "below 0.1000 of trending" in verdict_on(candidate=(0.05, 30), trending=(0.1, 12)).reason


@pytest.mark.slow
def test_a_rollback_during_a_run_holds_until_it_is_released(site, stores, trained):
    stores.bundles.add(trained.folder, trained.bundle.manifest, stores.registry.version(1).origin)
    Rollout(stores).promote(2)

    def roll_back(stage, done):
        if stage == "Judging" and done == 1:
            Rollout(stores).roll_back()

    outcome = trainer_of(site, stores, roll_back).run()
    assert (outcome.outcome, stores.deployments.current().active.version) == ("registered", 1)
    assert "version 1 is pinned" in trainer_of(site, stores).run().reason
    site.run("model", "release")
    assert not stores.deployments.current().active.pinned


@pytest.mark.slow
def test_a_killed_run_registers_nothing_and_the_next_trainer_makes_up_for_it(site, stores):
    def start(*flags):
        command = [PROGRAM, "trainer", *flags]
        return subprocess.Popen(command, env=site.environment(), stderr=subprocess.PIPE, text=True)

    with start("--once") as killed:
        wait_until(stores.lease.last_run, "the run")
        killed.kill()
    assert [each.number for each in stores.registry.versions(pruned=True)] == [1]
    stores.database.write(tables.trainer.update().values(expires_ms=0))  # rather than wait it out
    with start("--cron", "0 3 1 1 *") as scheduled:
        try:
            lines = [json.loads(scheduled.stderr.readline()) for _ in range(2)]
        finally:
            scheduled.terminate()
    assert (scheduled.returncode, lines[0]["outcome"]) == (0, "promoted")
    assert lines[1]["until"].endswith("-01-01T03:00:00+00:00")


def test_the_schedule_counts_from_the_last_run():
    noon = datetime(2027, 1, 2, 12, tzinfo=UTC).timestamp()
    last = Run("t", int(noon * 1000), None, "skipped", None)
    assert next_start(TrainerSettings(), None, noon) == 0
    assert next_start(TrainerSettings(interval="90m"), last, noon + 99) == noon + 5400
    assert next_start(TrainerSettings(cron="0 3 * * *"), last, noon + 10**6) == noon + 15 * 3600


def test_a_warm_start_keeps_each_items_weights_under_a_new_numbering(trained):
    still = small_config(warm_start__rate=1e-9, warm_start__ranker_examples=0)
    log = Log(trained.whole.events, trained.whole.items, trained.whole.users)
    known = np.arange(len(log.events)) < len(trained.past)
    model = warm_start(trained.bundle, log, known, still, NOW_MS)
    assert model.names.items != trained.model.names.items
    rows = trained.bundle.vocabulary.items(model.names.items)
    before = trained.bundle.tables.rank.item_vectors[rows]
    np.testing.assert_allclose(model.tables.rank.item_vectors[1:], before, atol=1e-5)

    with pytest.raises(UnlikeParentError, match="shape"):
        warm_start(trained.bundle, log, known, small_config(model__layers=3), NOW_MS)
    clicks = dataclasses.replace(log, events=log.events.filter(type=0))
    with pytest.raises(UnlikeParentError, match="labels"):
        warm_start(trained.bundle, clicks, known[: len(clicks.events)], still, NOW_MS)


@pytest.mark.slow
def test_a_lost_bundle_is_reported_and_replaced(site, stores, kafka):
    (site.folder / "home/models/1/tables.safetensors").unlink()
    problems = site.status(brokers=kafka.address)["problems"]
    assert "no new worker can load version 1: the model store has no 1/tables" in str(problems)
    outcome = trainer_of(site, stores, min_new_events=10**4).run()
    assert (outcome.outcome, stores.registry.version(2).origin.parent) == ("promoted", None)


def test_a_store_that_cannot_be_written_fails_before_any_training(site, stores):
    site.settings["model_store"] = str(site.write("a-file", "") / "models")
    with pytest.raises(StreamrecError, match="cannot use the model store"):
        train_version(site.folder, Stores(Settings(**site.settings)), small_config(), pytest.fail)
