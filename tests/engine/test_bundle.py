import dataclasses
import json
import shutil

import numpy as np
import pytest

from engine.config import Config
from engine.runtime.bundle import MANIFEST, Bundle, BundleError, files_of
from engine.runtime.tables import Tables
from engine.serving.model import ServedModel


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained.folder, tmp_path / "bundle")


@pytest.mark.parametrize("name", [MANIFEST, *files_of(Config())])
def test_a_truncated_or_missing_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(BundleError, match=name):
        Bundle.load(folder)
    (folder / name).unlink()
    with pytest.raises(BundleError, match=f"has no {name}"):
        Bundle.load(folder)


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
