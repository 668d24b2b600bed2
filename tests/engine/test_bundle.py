import dataclasses
import json
import shutil

import msgspec
import numpy as np
import pytest

from engine.features import LAYOUT
from engine.runtime.bundle import MANIFEST, Bundle, BundleError
from engine.runtime.tables import Tables
from engine.serving.columns import Columns
from engine.serving.model import ServedModel


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained.folder, tmp_path / "bundle")


def test_a_truncated_or_missing_file_is_named(folder):
    for path in sorted(folder.iterdir()):
        whole = path.read_bytes()
        path.write_bytes(whole[:-9])
        with pytest.raises(BundleError, match=path.name):
            Bundle.load(folder)
        path.unlink()
        with pytest.raises(BundleError, match=f"has no {path.name}"):
            Bundle.load(folder)
        path.write_bytes(whole)


def test_a_newer_format_is_refused_as_such(folder):
    (folder / MANIFEST).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(BundleError, match="format 99"):
        Bundle.load(folder)


@pytest.mark.parametrize(("factor", "cause"), [(np.nan, "NaN"), (-1, "misses its probes")])
def test_wrong_numbers_fail_the_probes(trained, factor, cause):
    arrays = trained.bundle.tables.arrays()
    tables = Tables.of(arrays | {"item_vectors": arrays["item_vectors"] * np.float32(factor)})
    with pytest.raises(BundleError, match=cause):
        ServedModel("1", dataclasses.replace(trained.bundle, tables=tables), 0)


def test_a_model_gets_only_the_inputs_that_it_was_trained_with():
    older = msgspec.structs.replace(
        LAYOUT, token_features={"gaps": 32}, counts=LAYOUT.counts[1:], signals=LAYOUT.signals[::2]
    )
    columns = Columns(older)
    assert columns.token_features.tolist() == [LAYOUT.token_column("gaps")]
    assert columns.counts(np.array(LAYOUT.counts)).tolist() == list(older.counts)
    assert columns.signals(np.array(LAYOUT.signals)).tolist() == list(older.signals)


@pytest.mark.parametrize(
    "change", [{"signals": ("gsu.unheard of",)}, {"token_features": {"gaps": 9}}]
)
def test_a_model_that_needs_other_inputs_is_refused(trained, change):
    layout = msgspec.structs.replace(LAYOUT, **change)
    manifest = msgspec.structs.replace(trained.bundle.manifest, layout=layout)
    with pytest.raises(BundleError, match="needs inputs that this streamrec lacks"):
        ServedModel("1", dataclasses.replace(trained.bundle, manifest=manifest), 0)
