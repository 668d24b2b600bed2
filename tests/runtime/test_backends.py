"""One suite for every back end. Those that this machine lacks are skipped, in CI too."""

import dataclasses
import subprocess
import sys

import msgspec
import numpy as np
import pytest

from engine.rules.catalogue import Change
from engine.rules.policy import Ask
from engine.runtime import choice
from engine.runtime.backend import UnavailableError
from engine.runtime.bundle import BundleError
from engine.serving.model import ServedModel
from schemas.catalogue import Item
from tests.engine.test_serving_equals_a_fresh_pass import COUNTED, Users, check
from tests.support.models import histories_of, recommender_of, with_sources
from tests.support.site import assert_same_list


@pytest.fixture(params=choice.BEST_FIRST)
def chosen(request):
    try:
        choice.require(request.param)
    except UnavailableError as reason:
        pytest.skip(str(reason))
    return choice.BackendChoice(request.param, "float32")


def test_it_equals_a_fresh_pass_through_misses_and_evictions(trained, chosen):
    recommender, users = (
        recommender_of(with_sources(trained.bundle, COUNTED), 3000, backend=chosen),
        Users(5),
    )
    for round_ in range(12):
        names = "abcdefg"[round_ % 3 : 3 + round_ % 5]
        for place, name in enumerate(names):
            users.add(name, [1, 2, 5, 11, 30][(round_ + place) % 5], late=0.1)
        check(trained, recommender, users, names)
    assert recommender.model.backend.name.startswith(chosen.name)


def test_large_batches_long_lists_new_items_and_queues_equal_the_default(trained, chosen):
    histories = list(histories_of(trained.past, trained.log.users).values())[:150]
    ours, default = (recommender_of(trained.bundle, backend=each) for each in (chosen, choice.CPU))
    for recommender in (ours, default):
        recommender.update_catalogue([Change("new", Item("new", categories=["Folk"]))])
    for own, ask in ((histories, Ask(20)), (histories[:5], Ask(310, queue=3))):
        lists = (msgspec.to_builtins(each.recommend(own, ask)) for each in (ours, default))
        for served, expected in zip(*lists, strict=True):
            queues = [
                [item["item_id"] for item in each.pop("queue", [])] for each in (served, expected)
            ]
            assert queues[0] == queues[1]
            assert_same_list(served, expected, 5e-3)
    assert "new" in {item["item_id"] for item in served["items"]}


def test_it_does_not_serve_what_misses_the_probes(trained, chosen):
    probes = trained.bundle.probes | {"scores": trained.bundle.probes["scores"] + np.float32(0.5)}
    with pytest.raises(BundleError, match="rank graph misses its probes"):
        ServedModel("1", dataclasses.replace(trained.bundle, probes=probes), 0, choice=chosen)


def test_auto_says_why_it_passed_over_the_better_ones(trained, monkeypatch):
    if choice.has_gpu():
        pytest.skip("this machine has a GPU")
    auto = choice.BackendChoice()
    model = ServedModel("1", trained.bundle, 0, choice=auto)
    assert (model.backend.name, "no NVIDIA GPU" in model.passed_over["tensorrt"]) == (
        "onnxruntime",
        True,
    )
    monkeypatch.setattr(choice, "has_gpu", lambda: True)  # a driver that PyTorch cannot use
    assert (
        "cannot use the GPU"
        in ServedModel("1", trained.bundle, 0, choice=auto).passed_over["torch"]
    )


def test_a_named_back_end_that_cannot_run_stops_the_worker_and_fails_the_doctor(site, trained):
    if choice.has_gpu():
        pytest.skip("this machine has a GPU")
    trained.install(site)
    done = site.attempt("worker", backend="tensorrt", http_port=0)
    assert (done.returncode, "install streamrec[tensorrt]" in done.stderr) == (1, True)
    done = site.attempt("doctor", "--no-kafka", backend="tensorrt")
    states = {line.split(":")[0].split()[-1]: line.split()[0] for line in done.stdout.splitlines()}
    assert (done.returncode, [states[name] for name in choice.BEST_FIRST]) == (
        1,
        ["problem", "ok", "ok"],
    )
    assert "us a user in batches of 128" in done.stdout


@pytest.mark.slow
def test_the_gpu_script_runs_without_the_large_libraries():
    absent = "polars hnswlib onnxruntime onnx safetensors sqlalchemy".split()
    code = (
        f"import sys; sys.modules |= dict.fromkeys({absent}); import benchmarks.gpu as g; g.main()"
    )
    done = subprocess.run([sys.executable, "-c", code, "--cpu"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "torch on cpu in float16" in done.stdout
