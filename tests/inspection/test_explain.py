"""Attributions add up, name the right features, and equal the obvious ones of a linear model."""

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, make_tables, run, table_of, write_study
from estimators import each, make, scores
from numpy.testing import assert_allclose
from scipy import sparse
from synthetic import make_records, make_survival, make_views

import kernelweave as kw
from kernelweave.inspection import ExplanationDisplay, coefficients, explain, feature_importance


def assert_adds_up(parts, expected):
    assert np.ptp(parts.sum(axis=1) - expected) < 1e-4 * np.ptp(expected)


@each(lambda model: hasattr(model, "view_contributions"))
@pytest.mark.filterwarnings("ignore:Views that every")
def test_the_parts_add_up_with_gaps_and_missing_views(name):
    X, y, views = make_views(50)
    model, new = make(name, views, tuned=True).fit(X, y), X[:12] + 0.2
    new[0, views["b"]] = new[1, 2] = np.nan
    assert_adds_up(explain(model, new), scores(model, new))


@pytest.mark.parametrize(
    "kernel",
    ["linear", "polynomial", "rbf", "laplacian", "cosine", "chi2", "intersection", "tanimoto"],
)
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_each_kernel_finds_the_column_that_matters(kernel, form):
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    X = form(np.column_stack([rng.poisson(1, (80, 4)), 4 * y + rng.poisson(0.5, 80)]) * 1.0)
    model = kw.MKMEDClassifier(kernels=kernel, c=4).fit(X, y)
    parts = explain(model, X)
    assert_adds_up(parts, model.decision_function(X))
    assert parts.std().idxmax() == 4


@pytest.mark.parametrize("kernel", ["linear", kw.kernels.Polynomial(2, coef0=0)])
def test_a_row_without_a_direction_adds_up_on_the_sphere(kernel):
    X = np.random.default_rng(0).uniform(1, 2, (20, 4))
    X[:3] = X[:, 3] = 0
    model = kw.MKLOneClass(kernels=kernel, normalize="sphere", scale=None).fit(X)
    assert_adds_up(parts := explain(model, X), model.decision_function(X))
    assert not parts[3].any()


@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
def test_a_linear_models_parts_are_its_slopes_times_the_values(multiclass):
    X, y, views = make_views(60, 3)
    X = pd.DataFrame(X * np.arange(1, 8)).add_prefix("x")
    model = kw.MKLClassifier(views, kernels="linear", C=1, multiclass=multiclass).fit(X, y)
    slopes = coefficients(model)
    assert slopes.index[4] == ("b", "x4")
    assert_allclose(explain(model, X, target=2), (X - X.mean()) * slopes[2].to_numpy(), atol=1e-6)
    with pytest.raises(ValueError, match="target must be one of 0, 1"):
        explain(model, X)
    with pytest.raises(ValueError, match="Only a linear model"):
        coefficients(model.set_params(kernels="rbf").fit(X, y))


def test_text_shows_its_words():
    frame, y = make_records(80)
    model = kw.MKMEDClassifier().fit(frame, y)
    parts = explain(model, frame[:6])
    assert_adds_up(parts, model.decision_function(frame[:6]))
    assert [parts.iloc[0].idxmin(), parts.iloc[1].idxmax()] == ["review: awful", "review: lovely"]
    display = ExplanationDisplay.from_estimator(model, frame[:6], row=1, top=3)
    assert sum(bar.get_width() for bar in display.bars_) == pytest.approx(parts.iloc[1].sum())


@pytest.mark.filterwarnings("ignore:Views that every")
@pytest.mark.parametrize("kernels", ["rbf", "linear", "laplacian"])
def test_many_words_give_sparse_columns_with_the_same_parts(kernels, monkeypatch):
    frame, y = make_records(40)
    views = {"words": ["review", "shop"], "age": ["age"]}
    model = kw.MKMEDClassifier(views, kernels=kernels, c=4, weights="uniform").fit(frame, y)
    new = frame[:6].assign(review=["lovely lovely!", None, "zzz", None, *frame["review"][:2]])
    new.loc[3, "shop"] = None
    parts = explain(model, new)
    assert_adds_up(parts, model.decision_function(new))
    assert set(parts.columns[parts.iloc[0] != 0]) <= {
        *("age", "shop", "review: lovely", "review: !", "review: lovely !", "review: lovely lovely")
    }
    monkeypatch.setattr("kernelweave._inspection.explanation._MOST_DENSE_CELLS", 0)
    monkeypatch.setattr("kernelweave._inspection.explanation._ROWS_AT_ONCE", 2)
    stored = explain(model, new.to_dict("records"))
    assert stored.sparse.to_coo().nnz == np.count_nonzero(parts)
    assert_allclose(stored[parts.columns].to_numpy(), parts, atol=1e-9)
    assert_adds_up(stored, model.decision_function(new))
    display = ExplanationDisplay(stored.iloc[4]).plot(top=3)
    assert sum(bar.get_width() for bar in display.bars_) == pytest.approx(parts.iloc[4].sum())


def test_text_of_unknown_words_has_no_parts():
    frame, y = make_records(40)
    model = kw.MKMEDClassifier(kernels="rbf", c=4).fit(frame[["review"]], y)
    assert not explain(model, {"review": "zzz"}).to_numpy().any()


def test_survival():
    X, y, views = make_survival(100)
    model = kw.MKLSurvival(views).fit(X, y)
    assert_adds_up(parts := explain(model, X), model.predict(X))
    assert parts.std().idxmax() == 0


def test_importance_does_not_reward_spread():
    rng, spreads, links = np.random.default_rng(0), np.geomspace(1, 5, 60), []
    X = rng.normal(size=(100, 60)) * spreads
    for _ in range(4):
        model = kw.MKMEDClassifier(kernels="rbf", scale=None).fit(X, rng.permutation(100) % 2)
        importance = feature_importance(model, X, "all").rename(int).sort_index()
        links.append(np.corrcoef(importance, spreads)[0, 1])
    assert np.mean(links) < 0.1


def test_the_command_explains_each_rows_own_class(tmp_path):
    files = write_study(tmp_path, *make_tables())
    run("fit", *files, *QUICK, "-o", model := tmp_path / "model.kw")
    predicted = table_of(run("predict", model, *files[:2], "--explain", tmp_path / "e.csv").stdout)
    parts = table_of((tmp_path / "e.csv").read_text())
    assert parts[["sample", "explained"]].values.tolist() == predicted.iloc[:, :2].values.tolist()
    tables, rows = (
        dict(zip(["rna", "protein"], make_tables(), strict=False)),
        parts["explained"] == "her2",
    )
    expected = explain(kw.load(model), tables, target="her2")
    assert_allclose(parts[expected.columns][rows], expected[rows.to_numpy()], atol=1e-6)
