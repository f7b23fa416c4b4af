"""The learned metric finds the useful columns, and flatters no held-out score."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import kernelweave as kw
from kernelweave._fit import kernel_method, metric
from kernelweave._runtime.resources import Resources
from kernelweave.inspection import explain


def make_needles(n_rows, seed=0):
    """A curved target of three columns among twenty."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 20))
    return X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.2 * rng.normal(size=n_rows)


def weight_on_metric(model):
    return sum(
        weight
        for name, weight in zip(model.kernel_names_, model.weights_, strict=True)
        if "relevant" in name
    )


@pytest.fixture
def learners(monkeypatch):
    """Every `MetricLearner` that a fit makes."""
    made = []

    def recorded(*arguments):
        made.append(metric.MetricLearner(*arguments))
        return made[-1]

    monkeypatch.setattr(kernel_method, "MetricLearner", recorded)
    return made


@pytest.fixture(scope="module")
def needles():
    return kw.MKLRegressor().fit(*make_needles(500))


def test_a_few_useful_columns_are_found(needles):
    new = make_needles(500, seed=1)
    plain = kw.MKLRegressor(kernels="rbf").fit(*make_needles(500))
    assert plain.score(*new) < 0.65
    assert needles.score(*new) > 0.85
    assert weight_on_metric(needles) > 0.8


def test_explanations_and_files_know_it(needles, tmp_path):
    X, _ = make_needles(20, seed=1)
    sizes = np.abs(explain(needles, X).to_numpy()[:, :20]).mean(axis=0)
    assert set(np.argsort(-sizes)[:3]) == {0, 1, 2}
    kw.save(needles, tmp_path / "model.kw")
    assert_allclose(kw.load(tmp_path / "model.kw").predict(X), needles.predict(X))


def test_retraining_learns_it_again(needles):
    weights = dict(zip(needles.kernel_names_, needles.weights_, strict=True))
    again = kw.MKLRegressor(weights=weights, C=needles.C_).fit(*make_needles(500))
    X, _ = make_needles(200, seed=1)
    assert_allclose(again.predict(X), needles.predict(X), atol=0.02)


def test_intervals_are_not_flattered(needles):
    X, y = make_needles(2000, seed=1)
    lower, upper = needles.predict_interval(X, coverage=0.8).T
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.8, abs=0.06)


def test_the_order_of_the_rows_does_not_matter(needles):
    X, y = make_needles(500)
    backwards = clone(needles).fit(X[::-1], y[::-1])
    assert_allclose(backwards.predict(X[:50]), needles.predict(X[:50]), atol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_labels_get_none(seed):
    X, y = make_needles(400, seed)
    model = kw.MKLRegressor().fit(X, np.random.default_rng(seed).permutation(y))
    assert weight_on_metric(model) == 0


@pytest.mark.parametrize(("n_rows", "is_offered"), [(399, False), (400, True)])
def test_it_needs_enough_rows(n_rows, is_offered):
    model = kw.MKLRegressor(C=1).fit(*make_needles(n_rows))
    assert (weight_on_metric(model) > 0) == is_offered


def test_it_sees_half_of_the_rows_with_their_groups(learners):
    X, y = make_needles(480)
    groups = np.arange(480) // 4
    kw.MKLRegressor(C=1).fit(X, y, groups=groups)
    seen = learners[0].seen.reshape(-1, 4)
    assert seen.mean() == pytest.approx(0.5, abs=0.02)
    assert (seen == seen[:, :1]).all()


def test_categories_gaps_and_low_rank():
    X, y = make_needles(1000)
    frame = pd.DataFrame(X).add_prefix("x")
    frame.iloc[::9, 2:6] = np.nan
    frame["kind"] = np.array(list("abc"))[np.arange(1000) % 3]
    labels = y + (frame["kind"] == "a") > 0.3
    model = kw.MKMEDClassifier(rank=100).fit(frame[:600], labels[:600])
    assert weight_on_metric(model) > 0.3
    assert model.score(frame[600:], labels[600:]) > 0.8


def test_survival():
    X, _ = make_needles(1000)
    risks = 2 * np.abs(X[:, 0]) + X[:, 1]
    times = np.random.default_rng(1).exponential(np.exp(-risks))
    y = pd.DataFrame({"time": np.minimum(times, 1), "event": times < 1})
    model = kw.MKLSurvival().fit(X[:500], y[:500])
    assert weight_on_metric(model) > 0.5
    assert model.score(X[500:], y[500:]) > 0.75


@pytest.mark.parametrize("has_classes", [False, True])
def test_the_gradient_matches_differences(has_classes, monkeypatch):
    X, y = make_needles(400)
    observed = []
    descend = metric._descend
    monkeypatch.setattr(
        metric, "_descend", lambda rows, *rest: observed.append(rows) or descend(rows, *rest)
    )
    model = kw.MKMEDClassifier(c=4) if has_classes else kw.MKLRegressor(C=1)
    model.fit(X[:, :4], y > 0 if has_classes else y)
    rows = observed[0].take(np.arange(60))
    start = metric._Metric.even(rows)
    start.point += 0.3 * np.random.default_rng(0).normal(size=len(start.point))

    def process(step):
        return metric._Process(metric._Metric(start.point + step, start.unit), rows, Resources(1))

    steps = 0.02 * np.eye(len(start.point))
    differences = [(process(step).loss.value - process(-step).loss.value) / 0.04 for step in steps]
    assert_allclose(process(0).gradient(), differences, atol=0.03, rtol=0.02)


def test_a_weight_counts_as_copies(learners):
    X, y = make_needles(400)
    counts = 1 + np.arange(400) % 2
    rows = np.repeat(np.arange(400), counts)
    kw.MKLRegressor(C=1).fit(X, y, sample_weight=counts)
    kw.MKLRegressor(C=1).fit(X[rows], y[rows])
    weighted, copied = learners
    assert weighted.seen.any()
    assert np.array_equal(weighted.seen[rows], copied.seen)
