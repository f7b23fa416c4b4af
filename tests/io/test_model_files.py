import json
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from reference import rbf_stack
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from synthetic import make_views

import kernelweave as kw
from kernelweave.kernels import RBF, Polynomial
from kernelweave.weights import Grid, LpNorm, Nonlinear


def outputs(model, X):
    methods = ("predict", "decision_function", "predict_proba", "transform", "view_contributions")
    return [getattr(model, name)(X) for name in methods if hasattr(model, name)]


def assert_survives(model, X, tmp_path):
    kw.save(model, tmp_path / "model.kw")
    loaded = kw.load(tmp_path / "model.kw")
    assert type(loaded) is type(model)
    assert repr(clone(loaded)) == repr(model)
    assert vars(loaded).keys() == vars(model).keys()
    for name in vars(model):
        if name.endswith("_"):
            np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    for ours, theirs in zip(outputs(loaded, X), outputs(model, X), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "model",
    [
        kw.MKMEDClassifier(),
        kw.MKMEDClassifier(kernels="linear", normalize="sphere", weights=Grid(0.5), c=(2, 8)),
        kw.MKMEDClassifier(kernels=[RBF(), Polynomial(2)], weights=Nonlinear(2, LpNorm(np.inf))),
        kw.MKLClassifier(kernels={"a": "laplacian"}, multiclass="ovo", class_weight={0: 2}),
        kw.MKLClassifier(weights="l1", per_class_weights=True, normalize=None, C=np.ones(1)),
        kw.MKLRegressor(weights={"a": 1, "b": 2}),
        kw.MKLOneClass(),
        kw.KernelFusion(),
        kw.EMKLClassifier(delta=[0, 1]),
        kw.EMKLRegressor(rank=30),
    ],
)
def test_a_loaded_model_is_the_saved_one(model, multiclass, tmp_path):
    X, y, views = multiclass
    X[:5, views["b"]] = np.nan
    assert_survives(clone(model).set_params(views=views).fit(X, y), X, tmp_path)


def test_frames_sparse_and_precomputed_input_survive(binary, tmp_path):
    X, y, views = binary
    frame = pd.DataFrame(X).add_prefix("é")
    labels = pd.Series(np.array(["no", "yes"])[y])
    named = kw.MKMEDClassifier(views={"a": frame.columns[:4], "b": ["é6", "é4"]})
    assert_survives(named.fit(frame, labels), frame, tmp_path)
    counts = sparse.random_array((len(y), 300), density=0.05, rng=0)
    assert_survives(kw.MKMEDClassifier().fit(counts, y > 0), counts, tmp_path)
    stack = rbf_stack(X, views)
    assert_survives(kw.MKMEDClassifier(kernels="precomputed").fit(stack, y), stack[:9], tmp_path)


def test_only_support_rows_of_weighted_views_are_kept(tmp_path):
    X, y, views = make_views(400, widths=(100, 400), gaps=(12, 0))
    model = kw.MKLClassifier(views=views, kernels="rbf", weights=[1, 0], C=10).fit(X, y)
    kw.save(model, tmp_path / "model.kw")
    assert len(model.support_) < 200
    assert (tmp_path / "model.kw").stat().st_size < len(
        model.support_
    ) * 110 * 8 + 12000 + 16 * 500  # ranges


@pytest.fixture
def saved(binary, tmp_path):
    model = kw.MKMEDClassifier(views=binary[2], kernels="rbf").fit(*binary[:2])
    kw.save(model, tmp_path / "model.kw")
    return model, tmp_path / "model.kw"


def test_a_failed_save_leaves_the_earlier_file(saved, binary, monkeypatch):
    model, path = saved
    before = path.read_bytes()
    own = kw.MKMEDClassifier(kernels=lambda a, b: a @ b.T).fit(*binary[:2])
    with pytest.raises(ValueError, match="your own function"):
        kw.save(own, path)
    with pytest.raises(NotFittedError):
        kw.save(clone(model), path)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        kw.save(model, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members |= change(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda m: {"model.json": json.dumps({**json.loads(m["model.json"]), "format": 99})},
            "newer",
        ),
        (lambda m: {"1.npy": m["1.npy"][:-1] + b"x"}, "altered"),
        (lambda m: {"0.npy": bytes(10**8)}, "unpack"),
        (lambda m: {"model.json": "[" * 10**5}, "damaged"),
    ],
)
def test_altered_files_are_refused(saved, change, message):
    rewrite(saved[1], change)
    with pytest.raises(ValueError, match=message):
        kw.load(saved[1])


@pytest.mark.parametrize("length", [0, 3, 2000, -1])
def test_a_file_cut_short_is_refused(saved, length):
    saved[1].write_bytes(saved[1].read_bytes()[:length])
    with pytest.raises(ValueError, match="damaged"):
        kw.load(saved[1])


def test_intervals_and_variable_width_strings_as_labels(binary, tmp_path):
    X, y, _ = binary
    for labels in (pd.qcut(pd.Series(X[:, 0]), 2), np.array(["a", "bc"], dtype="T")[y]):
        model = kw.MKMEDClassifier(kernels="rbf").fit(X, labels)
        assert set(model.predict(X)) == set(labels)
        assert_survives(model, X, tmp_path)


def test_attributes_that_the_user_set_are_saved(binary, tmp_path):
    X, y, views = binary
    model = kw.MKMEDClassifier(views, kernels="rbf", c=4).fit(X, y)
    model.classes_, model.note, model.cohort_ = np.array(["well", "ill"]), "first try", [1, 2]
    kw.save(model, tmp_path / "model.kw")
    again = kw.load(tmp_path / "model.kw")
    assert (again.note, again.cohort_) == ("first try", [1, 2])
    assert list(again.predict(X)) == list(model.predict(X))
