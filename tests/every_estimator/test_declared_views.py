"""The inputs of test_cases.py, on views that need their own kernel or transform."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from synthetic import make_views

import kernelweave as kw
from kernelweave.kernels import BrayCurtis, Similarity
from kernelweave.transforms import Counts, Image

X, CODES, _ = make_views(30, 3)
IDS = pd.Index(["007", "NA", "1e5", "=A1", "<b>", *(f"s{k}" for k in range(25))])
DISTANCES = pd.DataFrame(np.abs(X[:, None, 4:] - X[:, 4:]).sum(axis=2), IDS, IDS)
LEVELS = np.round(20 * X[:, 3:] + 128).astype(np.uint8)


def shared_members(left, right):
    return np.array([[len(one & other) for other in right] for one in left], float)


# A view's table, its kernel and its transform.
VIEWS = {
    "counts": (pd.DataFrame(LEVELS, columns=list("pqrs")), BrayCurtis(), Counts()),
    "similarity": (pd.DataFrame({"sample": IDS}), Similarity.from_distances(DISTANCES), None),
    "sets": (
        pd.DataFrame({"set": [set(row // 16) for row in LEVELS]}),
        shared_members,
        "passthrough",
    ),
    "images": (pd.DataFrame({"photo": list(LEVELS.reshape(30, 2, 2))}), "rbf", Image()),
}
OUTCOMES = {
    "classes": (kw.MKMEDClassifier(c=0.5, margin_prior="gaussian"), pd.DataFrame(CODES)[0]),
    "labels": (kw.MKLClassifier(C=1), pd.DataFrame({"first": CODES > 0, "second": X[:, 0] > 0})),
    "gaps": (
        kw.MKLRegressor(C=1),
        pd.DataFrame(np.where(np.eye(30, 2, -4), np.nan, X[:, [0, 5]] + CODES[:, None])),
    ),
}


def scores(model, tables):
    return getattr(model, "decision_function", model.predict)(tables)


def rows_of(tables, rows):
    return {name: table.iloc[rows] for name, table in tables.items()}


@pytest.fixture(params=VIEWS)
def view(request):
    return VIEWS[request.param]


@pytest.fixture(params=OUTCOMES)
def problem(request, view):
    """An estimator, its tables and its y."""
    table, kernel, transform = view
    model, y = OUTCOMES[request.param]
    settings = {"kernels": {"a": "rbf", "b": kernel}, "weights": "uniform", "tol": 1e-8}
    model = clone(model).set_params(**settings, transforms=transform and {"b": transform})
    tables = {"a": pd.DataFrame(X[:, :3], IDS).add_prefix("x"), "b": table.set_axis(IDS)}
    return model.set_params(calibrate=False), tables, y.set_axis(IDS)


def test_rows_are_matched_by_id_and_score_alike_in_any_batch(problem):
    model, tables, y = problem
    expected = scores(model.fit(tables, y), tables)
    turned = {**tables, "b": tables["b"][::-1]}
    assert_allclose(scores(model, {**turned, "b": turned["b"].iloc[:, ::-1]}), expected, atol=1e-9)
    assert_allclose(scores(model, rows_of(tables, [1])), expected[1:2], atol=1e-6)
    assert_allclose(scores(model.fit(turned, y[::-1]), tables), expected, atol=1e-5)


def test_integer_weights_are_repeats_and_zero_is_absence(problem):
    model, tables, y = problem
    counts = np.random.default_rng(0).integers(0, 4, 30)
    weighted = scores(model.fit(tables, y, sample_weight=pd.Series(counts, IDS)), tables)
    rows = np.arange(30).repeat(counts)
    repeated = {name: own.reset_index(drop=True) for name, own in rows_of(tables, rows).items()}
    model.fit(repeated, y.iloc[rows].reset_index(drop=True))
    assert_allclose(weighted, scores(model, tables), atol=1e-4)
