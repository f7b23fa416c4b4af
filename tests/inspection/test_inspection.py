import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from reference import rbf_stack
from scipy import sparse
from synthetic import make_views

import kernelweave as kw
from kernelweave.inspection import (
    FeatureImportanceDisplay,
    ViewImportanceDisplay,
    WeightStabilityDisplay,
    feature_importance,
    view_importance,
    weight_stability,
)

mpl.use("agg")


def test_only_a_view_that_nothing_replaces_is_missed():
    X, y, views = make_views(120, gaps=(2, 0))
    model = kw.MKMEDClassifier(views, kernels={"a": "rbf", "b": "rbf"}, weights=[1, 1], c=4)
    losses = view_importance(model, X, y, cv=3)
    assert losses.shape == (3, 2)
    assert losses["a"].mean() > 0.3 > 0.05 > abs(losses["b"].mean())
    twins = kw.MKMEDClassifier({"a": views["a"], "copy": views["a"]}, kernels="rbf")
    assert view_importance(twins, X, y, cv=3).abs().max(axis=None) < 0.03


def test_view_importance_takes_kernels_tables_groups_and_missing_views():
    X, y, views = make_views(90, gaps=(2, 0))
    stacked = view_importance(kw.MKLClassifier(kernels="precomputed"), rbf_stack(X, views), y, cv=2)
    assert stacked.mean().idxmax() == "kernel0"
    X[:9, views["b"]] = np.nan
    tables = {name: X[:, columns] for name, columns in views.items()}
    model = kw.MKLRegressor(kernels="rbf")
    assert view_importance(model, tables, y, groups=np.arange(90) // 3, cv=2).mean().idxmax() == "a"


@pytest.mark.parametrize("cv", [np.int64(3), None])
def test_view_importance_keeps_groups_whole_however_its_folds_are_counted(cv):
    X, y, views = make_views(60, gaps=(2, 0))
    groups = np.arange(60) % 10
    model = kw.MKMEDClassifier(views, kernels="rbf", c=4)

    def check_groups(model, X_test, y_test):
        assert set(np.bincount(groups[np.isin(X[:, 0], X_test[:, 0])])) == {0, 6}
        return 0.0

    view_importance(model, X, y, groups=groups, cv=cv, scoring=check_groups)


def test_weights_of_a_clear_winner_are_stable():
    X, y, views = make_views(100, gaps=(2, 0))
    weights = weight_stability(kw.MKMEDClassifier(views, kernels="rbf"), X, y, n_resamples=4)
    assert weights.shape == (4, 2)
    assert weights["a"].min() > 0.7
    assert weights.sum(axis=1).to_numpy() == pytest.approx(1)


@pytest.mark.parametrize("kind", [kw.MKMEDClassifier, kw.EMKLClassifier, kw.MKLRegressor])
def test_leading_features_include_one_with_no_linear_effect(kind):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=list("pqrs"))
    model = kind().fit({"only": table}, (table["r"].abs() > 0.7).astype(int))
    assert feature_importance(model, {"only": table}, "only").index[0] == "r"


def test_a_wide_sparse_view_is_screened():
    X = sparse.random_array((60, 700), density=0.03, rng=0).tolil()
    y = np.arange(60) % 2
    X[:, [650]] = 3.0 * y[:, None]
    model = kw.MKMEDClassifier(kernels="linear").fit(X, y)
    importance = feature_importance(model, X, "all", max_rows=20)
    assert importance.index[0] == "650"
    assert importance.isna().sum() == 200


def test_displays_draw_the_values(binary):
    X, y, views = binary
    model = kw.MKMEDClassifier(views, kernels="rbf").fit(X, y)
    dropped = ViewImportanceDisplay.from_estimator(model, X, y, cv=2)
    stable = WeightStabilityDisplay.from_estimator(model, X, y, n_resamples=2)
    leading = FeatureImportanceDisplay.from_estimator(model, X, "a", top=3)
    expected = [dropped.importances.mean(), stable.weights.mean(), leading.importances[:3]]
    for display, values in zip((dropped, stable, leading), expected, strict=True):
        assert [bar.get_width() for bar in display.bars_] == pytest.approx(sorted(values)[::-1])
        assert display.ax_.get_yticklabels()[0].get_text() == values.idxmax()


def test_the_only_view_with_weight_can_be_dropped():
    X, y, views = make_views(60, widths=(2, 2, 2), gaps=(3, 0, 0))
    model = kw.MKMEDClassifier(views, kernels="rbf", weights=[1, 0, 0], c=4)
    losses = view_importance(model, X, y, cv=2).mean()
    assert losses["a"] > 0.2
    assert losses["b"] == losses["c"] == 0
