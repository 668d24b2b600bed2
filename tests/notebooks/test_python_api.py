"""`import streamrec`, from the wheel that users install."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import streamrec
from engine.loops.disk_cache import PACKAGED
from tests.support.models import SMALL

BRIEF = SMALL | {"training.max_epochs": 1, "ranker.max_epochs": 1}
SCRIPT = """
import sys, streamrec
with streamrec.open(home=sys.argv[1]) as model:
    print(streamrec.__file__, *streamrec.to_frame(model.related("t5", k=3))["item_id"])
assert "torch" not in sys.modules
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def model(trained, home):
    rows = [(e.user_id, e.item_id, e.label, e.timestamp) for e in trained.past[:9000]]
    events = pd.DataFrame([*rows, ("u", None, "click", 1)], columns=["who", "Item", "type", "time"])
    events["time"] = pd.to_datetime(events["time"], unit="ms")
    items = pl.DataFrame({"id": [f"t{n}" for n in range(300)], "price": range(300)})
    with pytest.warns(UserWarning, match="1 rows of the events were rejected; .*item_id"):
        fitted = streamrec.fit(
            events, items, overrides=BRIEF, columns={"user_id": "who"}, home=home
        )
    with fitted:
        yield fitted


def test_a_model_fitted_on_frames_recommends_relates_and_ranks(model):
    listed = streamrec.to_frame(model.recommend("u1", k=5, filter="price < 50", exclude="t1"))
    assert listed.columns[:3] == ["item_id", "score", "next"]
    assert [1 != int(item_id[1:]) < 50 for item_id in listed["item_id"]] == [True] * 5
    assert model.recommend(events=["t5", {"item_id": "t6", "type": "play"}]).strategy == "model"
    assert "t5" not in [item.item_id for item in model.related("t5", user_id="u1").items]
    ranked = model.rank("u1", ["ghost", *listed["item_id"].reverse()])
    assert [item.item_id for item in ranked.items][::5] == [listed["item_id"][0], "ghost"]
    with pytest.raises(streamrec.StreamrecError, match="no filter can read 'cost'"):
        model.recommend("u1", filter="cost < 1")


def test_it_evaluates_on_events_that_the_trial_model_never_saw(model):
    report = model.evaluate(k=5, test_share=0.2)
    assert 7000 < report.training_events < 7400
    assert streamrec.to_frame(report)["system"].to_list()[:2] == ["model", "trending"]


def test_a_frame_without_a_needed_column_is_refused_with_the_cause():
    with pytest.raises(streamrec.StreamrecError, match=r"^events: .*timestamp"):
        streamrec.fit(pl.DataFrame({"user_id": ["u"], "item_id": ["i"], "type": ["click"]}))


def test_the_installed_wheel_opens_a_store_without_pytorch(model, home, tmp_path):
    uv, site = Path(sys.executable).with_name("uv"), tmp_path / "site"
    subprocess.run(
        [uv, "build", "-q", "--wheel", "-o", tmp_path, Path(__file__).parents[2]], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    install = [uv, "pip", "install", "-q", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", site, wheel], check=True)
    (site / "engine/__pycache__").mkdir(exist_ok=True)
    PACKAGED.copy(site / "engine/__pycache__/loops")  # which saves compiling them again
    printed = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, home],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        text=True,
    )
    expected = [item.item_id for item in model.related("t5", k=3).items]
    assert printed.split() == [str(site / "streamrec/__init__.py"), *expected]
    assert (site / "streamrec/py.typed").exists()
