"""Files that format 1 wrote must open, and score the same, in every later release."""

import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from commands import run
from frozen_models import FOLDER, make_rows, outputs, recipes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import kernelweave as kw
from kernelweave._estimators.base import fitted_model
from kernelweave._io.schema import RECORDS
from kernelweave._io.value_codec import _BUILDERS, CLASSES

PATHS = sorted(FOLDER.glob("*.kw"))
PAGE = (Path(__file__).parents[2] / "docs" / "model-files.md").read_text("utf-8")
each_file = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)


def assert_scores_as_recorded(model, path):
    with np.load(path.with_suffix(".npz")) as recorded:
        expected = dict(recorded)
    found = outputs(model, expected.pop("X"))
    assert expected
    for name, values in expected.items():
        if values.dtype.kind == "f":
            assert_allclose(found[name], values, atol=1e-9, err_msg=name)
        else:
            assert_array_equal(found[name], values, name)


@each_file
def test_an_old_file_scores_as_it_did(path):
    assert_scores_as_recorded(kw.load(path), path)


@each_file
def test_an_old_file_is_a_whole_estimator(path, tmp_path):
    model = kw.load(path)
    assert type(model).__name__ in run("inspect", path).stdout
    assert clone(model).get_params().keys() == model.get_params().keys()
    kw.save(pickle.loads(pickle.dumps(model)), tmp_path / "again.kw")
    assert_scores_as_recorded(kw.load(tmp_path / "again.kw"), path)


@pytest.mark.parametrize("name", ["batches", "low_rank"])
def test_an_old_file_goes_on_learning(name):
    model, (X, y) = kw.load(FOLDER / f"{name}.kw"), make_rows(300, 2)
    assert model.partial_fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.6


def test_an_old_stream_knows_the_rows_that_return():
    model, (X, y) = kw.load(FOLDER / "batches.kw"), make_rows(24, 0)
    assert len(fitted_model(model.partial_fit(X, y)).stream.reservoir) == 24


def test_every_stored_type_comes_out_of_an_old_file(tmp_path):
    """If this fails, add a recipe to frozen_models.py, and run it."""
    assert set(recipes()) == {path.stem for path in PATHS}
    tags = set()
    for path in PATHS:
        kw.save(kw.load(path), tmp_path / "again.kw")
        with zipfile.ZipFile(tmp_path / "again.kw") as archive:
            json.loads(archive.read("model.json"), object_hook=lambda found: tags.update(found))
    assert {*CLASSES, *_BUILDERS, "array", "float"} - tags == {
        "Weighting",  # which is abstract
        "Pretrained",
        "PretrainedVision",  # which needs a download; test_pretrained.py saves one
    }


def test_the_manual_states_the_schema():
    rows = re.findall(r"^\| `(\w+)` \|(.*)\|$", PAGE.partition("### Records")[2], re.MULTILINE)
    stated = {name: set(re.findall(r"\*\*(\w+)\*\*", text)) for name, text in rows}
    assert stated == {name: set(record.stored_fields) for name, record in RECORDS.items()}
    assert [tag for tag in _BUILDERS if f"`{tag}`" not in PAGE] == []


@each_file
def test_the_model_is_the_only_private_attribute(path):
    assert [name for name in vars(kw.load(path)) if name.startswith("_")] == ["_model"]
