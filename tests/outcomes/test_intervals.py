"""Prediction intervals whose width follows the row: its prediction, its distance and its date."""

import numpy as np
import pandas as pd
import pytest
from frozen_models import FOLDER
from numpy.testing import assert_allclose, assert_array_equal

import kernelweave as kw


def ridge(**settings):
    return kw.MKLRegressor(kernels="rbf", weights="uniform", n_jobs=1, **settings)


MODELS = {
    "exact": ridge,
    "low rank": lambda: ridge(rank=60),
    "svr": lambda: ridge(loss="epsilon_insensitive", C=3),
    "emkl": lambda: kw.EMKLRegressor(rank=60, n_jobs=1),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=list(MODELS))


def covered(model, X, y):
    lower, upper = model.predict_interval(X).T
    return (lower <= y) & (y <= upper)


def widths(model, X):
    return np.diff(model.predict_interval(X))[..., 0]


def make_prices(n_rows):
    """A target whose errors are a share of its size."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n_rows, 2))
    return X, np.exp(2 * X[:, 0] + rng.normal(0, 0.3, n_rows))


def make_days(n_rows, step, seed):
    """Dated rows, under a level that is a random walk with steps of this size."""
    rng = np.random.default_rng(seed)
    days = pd.date_range("2020", periods=n_rows, freq="5D")
    X = pd.DataFrame({"x": rng.normal(size=n_rows), "day": days})
    y = X["x"].to_numpy() + rng.normal(0, step, n_rows).cumsum() + rng.normal(0, 0.3, n_rows)
    return X, y


@each_model
def test_every_fifth_of_the_predictions_is_covered(make):
    X, y = make_prices(3500)
    model = make().fit(X[:500], y[:500])
    in_order = covered(model, X[500:], y[500:])[np.argsort(model.predict(X[500:]))]
    assert in_order.reshape(5, -1).mean(axis=1).min() > 0.82
    assert in_order.mean() < 0.94


def test_a_long_tail_of_dear_rows_is_covered():
    rng = np.random.default_rng(0)
    X = np.exp(rng.normal(size=(3400, 1)))
    y = X[:, 0] * np.exp(rng.normal(0, 0.3, 3400))
    model = ridge().set_params(kernels="linear").fit(X[:400], y[:400])
    in_order = covered(model, X[400:], y[400:])[np.argsort(X[400:, 0])]
    assert in_order[-600:].mean() > 0.8


@pytest.mark.parametrize("n_levels", [1, 3])
def test_rows_that_are_alike_do_not_sort_their_own_errors(n_levels):
    rng = np.random.default_rng(0)
    X = np.arange(3000)[:, None] % n_levels + rng.normal(0, 1e-9, (3000, 1))
    y = 3 * X[:, 0] + rng.normal(size=3000)
    model = ridge(scale=None, normalize=None, C=10).set_params(kernels=kw.kernels.RBF(1))
    model.fit(X[:400], y[:400])
    assert covered(model, X[400:], y[400:]).mean() == pytest.approx(0.9, abs=0.04)


@each_model
def test_the_width_grows_away_from_the_training_rows(make):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (150, 2))
    model = make().fit(X, np.sin(3 * X[:, 0]) + rng.normal(0, 0.05, 150))
    inside, near, far = widths(model, [[0, 0], [0, 2], [0, 4]])
    assert inside < near < far
    assert far > 3 * inside


def test_new_groups_are_not_remote_where_groups_were_held_out():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 4
    X = rng.normal(size=(150, 10))[groups] + rng.normal(0, 0.01, (600, 10))
    y = X[:, 0] + rng.normal(0, 0.1, 600)
    for model in (ridge(), ridge(rank=200)):
        model.fit(X[:300], y[:300], groups=groups[:300])
        errors = np.abs(model.predict(X[300:]) - y[300:])
        assert np.median(widths(model, X[300:])) < 3 * np.quantile(errors, 0.9)


@each_model
@pytest.mark.filterwarnings("ignore:Views that every training row had")
def test_a_row_that_lacks_a_view_is_less_certain(make):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4))
    y = X[:, 0] + X[:, 2] + rng.normal(0, 0.2, 600)
    model = make().set_params(views={"a": [0, 1], "b": [2, 3]}).fit(X[:150], y[:150])
    X[:, :2] = np.nan
    assert covered(model, X[150:], y[150:]).mean() > 0.8


def test_only_a_target_that_was_never_negative_is_bounded_by_zero():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 2))
    counts = rng.poisson(np.exp(X[:, 0] - 1))
    Y = np.column_stack([counts, counts - 0.001])
    model = ridge().fit(X, Y)
    lowest = model.predict_interval(X)[:, :, 0].min(axis=0)
    assert lowest[0] == 0
    assert lowest[1] < -0.1

    model = ridge(rank=20).partial_fit(X[:40], counts[:40])
    assert model.predict_interval(X).min() == 0
    model.partial_fit(X[40:60], counts[40:60] - 1).partial_fit(X[60:], counts[60:])
    assert model.predict_interval(X).min() < 0


def test_a_coverage_is_refused_with_the_most_that_the_rows_support():
    X, y = make_prices(12)
    model = ridge().fit(X, y)
    assert_array_equal(model.predict_interval(X, 0.923), model.predict_interval(X, 12 / 13))
    with pytest.raises(ValueError, match=r"12 rows support a coverage of at most 0\.923"):
        model.predict_interval(X, 0.924)


def test_an_earlier_releases_file_gives_its_bounds_with_a_warning():
    model = kw.load(FOLDER / "intervals.kw")
    X = np.zeros((1, 22))
    with pytest.warns(UserWarning, match=r"at most 0\.96,"):
        assert_array_equal(model.predict_interval(X, 0.999), model.predict_interval(X, 0.96))


@each_model
def test_later_rows_are_covered_under_a_level_that_drifts(make):
    shares = []
    for seed in range(3):
        X, y = make_days(240, step=0.3, seed=seed)
        shares.append(covered(make().fit(X[:200], y[:200]), X[200:], y[200:]).mean())
    assert np.mean(shares) > 0.75


def test_dates_widen_nothing_where_the_level_stays():
    for seed in range(3):
        X, y = make_days(240, step=0, seed=seed)
        model = ridge().set_params(kernels="linear").fit(X[:200], y[:200])
        assert np.median(widths(model, X[200:])) < 1.2 * np.median(widths(model, X[:200]))


def test_a_later_rows_interval_is_its_own_and_is_saved(tmp_path):
    X, y = make_days(240, step=0.3, seed=0)
    X["born"] = np.random.default_rng(0).permutation(X["day"])
    X.loc[[3, 230], "day"] = pd.NaT
    model = ridge().fit(X[:200], np.column_stack([y, np.sin(X["x"])])[:200])
    bounds = model.predict_interval(X)
    drifting = np.diff(bounds)[:, 0, 0]
    assert drifting[239] > drifting[200] > 1.2 * drifting[199]
    kw.save(model, tmp_path / "model.kw")
    loaded = kw.load(tmp_path / "model.kw")
    for row in (199, 200, 230, 239):
        assert_allclose(loaded.predict_interval(X[row : row + 1])[0], bounds[row], atol=1e-8)


def test_a_batch_moves_the_last_date_on():
    X, y = make_days(260, step=0.3, seed=0)
    model = ridge(rank=60).fit(X[:200], y[:200])
    before = widths(model, X[200:230]).mean()
    model.partial_fit(X[200:230], y[200:230])
    assert widths(model, X[200:230]).mean() < before / 1.5
    assert widths(model, X[230:]).mean() > 1.5 * widths(model, X[200:230]).mean()
