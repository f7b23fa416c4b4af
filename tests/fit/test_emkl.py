import tracemalloc
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.metrics.pairwise import additive_chi2_kernel
from synthetic import make_views

import kernelweave as kw
from kernelweave._fit.emkl import least_squares
from kernelweave._fit.emkl.penalty import logdet_step


def plain_values(X, centres, widths, views):
    """S, with `widths` shaped (n_centres, n_views)."""
    squares = [cdist(X[:, own], centres[:, own], "sqeuclidean") for own in views.values()]
    return np.mean([np.exp(-d / t**2) for d, t in zip(squares, widths.T, strict=True)], axis=0)


def plain_start(values):
    mean = (values + values.T) / 2
    return mean + max(0, 0.01 - np.linalg.eigvalsh(mean)[0]) * np.eye(len(mean))


def plain_distances(X, views):
    lengths = [cdist(X[:, own], X[:, own]) for own in views.values()]
    return np.mean([2 - 2 * np.exp(-((d / d.mean()) ** 2)) for d in lengths], axis=0)


def plain_coef(values, targets, weights, penalty):
    weighted = values.T * weights
    return np.linalg.solve(weighted @ values + penalty, weighted @ targets)


def signs(y):
    return 2.0 * (y[:, None] == np.unique(y)) - 1


@pytest.mark.parametrize("delta", [0.001, 1, 100])
def test_logdet_step_matches_cvxpy(delta):
    X, _, views = make_views(9)
    widths = np.random.default_rng(0).uniform(0.7, 3, (9, 2))
    start, wanted = plain_start(plain_values(X, X, widths, views)), plain_distances(X, views)
    K = cp.Variable((9, 9), PSD=True)
    down = cp.outer(cp.diag(K), np.ones(9))
    misfit = cp.sum_squares(down + down.T - 2 * K - wanted)
    cost = cp.trace(K @ np.linalg.inv(start)) - cp.log_det(K) + delta * misfit
    optimum = cp.Problem(cp.Minimize(cost)).solve(solver="CLARABEL")
    ours = logdet_step(start, wanted, delta)
    assert ours.converged
    assert ours.steps <= 12
    assert_allclose(ours.matrix, K.value, atol=1e-3)
    K.value = (ours.matrix + ours.matrix.T) / 2
    assert cost.value <= optimum + 1e-6


@pytest.mark.parametrize("delta", [0, 0.1])
def test_the_fit_is_the_closed_form(delta, multiclass):
    X, y, views = multiclass
    new, X, y, weights = X[:20], X[20:], y[20:], np.linspace(0.5, 2, 100)
    model = kw.EMKLClassifier(views, scale=None, alpha=0.3, delta=delta).fit(X, y, weights)
    widths = np.array([np.sort(cdist(X[:, own], X[:, own]))[:, 7] for own in views.values()]).T
    values = plain_values(X, X, widths, views)
    K = logdet_step(plain_start(values), plain_distances(X, views), delta).matrix
    coef = plain_coef(values, signs(y), weights, 0.3 * K)
    assert_allclose(model.bandwidth_, widths)
    assert_allclose(model.inner_product_, K, atol=1e-7)
    assert_allclose(model.dual_coef_, coef.T, atol=1e-7)
    scores = plain_values(new, X, widths, views) @ coef
    assert_allclose(model.decision_function(new), scores, atol=1e-7)
    misfit = weights @ ((signs(y) - values @ coef) ** 2).sum(axis=1)
    assert_allclose(model.objective_, misfit + 0.3 * np.vdot(coef, K @ coef))


def chi_squared(X, Z):
    return -additive_chi2_kernel(X, Z)


@pytest.mark.parametrize(
    ("kernel", "distance"),
    [("laplacian", partial(cdist, metric="cityblock")), ("chi2", chi_squared)],
)
def test_other_distance_kernels_give_the_closed_form_and_add_up_in_explain(kernel, distance):
    X, y, _ = make_views(50)
    X = np.abs(X)
    new, X, y = X[:8], X[8:], y[8:]
    model = kw.EMKLClassifier(kernel=kernel, scale=None, alpha=0.3, delta=0.1).fit(X, y)
    lengths = distance(X, X)
    widths = np.sort(lengths)[:, 7]
    values = np.exp(-lengths / widths)
    K = logdet_step(plain_start(values), 2 - 2 * np.exp(-lengths / lengths.mean()), 0.1).matrix
    coef = plain_coef(values, signs(y)[:, 1], np.ones(len(y)), 0.3 * K)
    scores = np.exp(-distance(new, X) / widths) @ coef
    assert_allclose(model.inner_product_, K, atol=1e-7)
    assert_allclose(model.decision_function(new), scores, atol=1e-7)
    parts = kw.inspection.explain(model, new).sum(axis=1)
    assert_allclose(parts - parts[0], scores - scores[0], atol=1e-7)


@pytest.mark.parametrize("rank", [None, 25])
@pytest.mark.parametrize("sizes", [None, [70] + [3] * 10 + [1] * 20, [60, 60]])
def test_held_out_scores_are_those_of_refits(rank, sizes, multiclass, monkeypatch):
    X, y, views = multiclass
    found, scores = [], least_squares.LeaveOut.scores
    monkeypatch.setattr(
        least_squares.LeaveOut, "scores", lambda *a: found.append(scores(*a)) or found[-1]
    )
    groups = np.arange(120) if sizes is None else np.repeat(np.arange(len(sizes)), sizes)
    alphas, weights = [0.01, 3.0], np.linspace(0.5, 2, 120)
    model = kw.EMKLClassifier(views, scale=None, alpha=alphas, rank=rank)
    model.fit(X, y, weights, groups)
    values = plain_values(X, X[model.support_], model.bandwidth_, views)
    K, expected = plain_start(values[model.support_]), np.empty((2, 120, 4))
    for group in np.unique(groups):
        rows, kept = groups != group, groups[model.support_] != group
        for out, alpha in zip(expected, alphas, strict=True):
            penalty = alpha * K[kept][:, kept]
            coef = plain_coef(values[rows][:, kept], signs(y)[rows], weights[rows], penalty)
            out[~rows] = values[~rows][:, kept] @ coef
    assert_allclose(found[0], expected, atol=1e-7)
    assert model.alpha_ == alphas[np.argmin(((expected - signs(y)) ** 2).sum(axis=2) @ weights)]


def test_groups_keep_a_patients_repeats_from_vouching_for_each_other():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(60), 3)
    X = rng.normal(size=(60, 10))[patients] + 0.05 * rng.normal(size=(180, 10))
    y = patients % 2

    def confidence(groups):
        model = kw.EMKLClassifier().fit(X, y, groups=groups)
        return model.predict_proba(np.random.default_rng(1).normal(size=(99, 10))).max(1).mean()

    assert confidence(patients) < 0.6 < 0.7 < confidence(None)


def test_bandwidth_rules_numbers_and_arrays(binary):
    X, y, views = binary

    def widths(bandwidth, weights=None):
        model = kw.EMKLClassifier(views, scale=None, bandwidth=bandwidth)
        return model.fit(X, y, weights).bandwidth_

    lengths, given = cdist(X[:, :4], X[:, :4]), np.linspace(1, 2, 80)
    assert_allclose(widths("mean")[:, 0], lengths.mean(axis=1))
    assert_allclose(widths("median")[:, 0], np.median(lengths, axis=1))
    assert_allclose(widths({"a": "global", "b": 2})[0], [lengths.mean(), 2])
    assert_array_equal(widths(given, given > 1)[:, 1], given[1:])
    assert_array_equal(widths(np.c_[given, 2 * given]), np.c_[given, 2 * given])


@pytest.mark.parametrize("most_centres", [1000, 100])
def test_regressor_widens_its_kernels_and_fits_several_targets(most_centres, monkeypatch):
    monkeypatch.setattr("kernelweave._fit.emkl.method._STRETCH_CENTRES", most_centres)
    X, y = make_friedman1(500, noise=0.5, random_state=0)
    wide = kw.EMKLRegressor().fit(X[:200], y[:200])
    narrow = kw.EMKLRegressor(bandwidth="neighbor").fit(X[:200], y[:200])
    assert wide.score(X[200:], y[200:]) > max(0.85, narrow.score(X[200:], y[200:]) + 0.02)
    both = kw.EMKLRegressor().fit(X[:200], np.c_[y, 1e6 - 100 * y][:200])
    assert_allclose(both.predict(X), wide.predict(X)[:, None] * [1, -100] + [0, 1e6], atol=1e-4)


@pytest.mark.parametrize("model", [kw.EMKLClassifier(delta=1), kw.EMKLRegressor(rank=40)])
def test_weights_drop_and_repeat_rows_in_any_order(model, multiclass):
    X, y, views = multiclass
    X[::9, views["b"]] = np.nan
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 4, len(y))
    rows = rng.permutation(np.repeat(np.arange(len(y)), counts))
    weighted = clone(model).set_params(views=views).fit(X, y, counts)
    repeated = clone(weighted).fit(X[rows], y[rows])
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    assert_allclose(getattr(weighted, method)(X), getattr(repeated, method)(X), atol=1e-6)
    assert_array_equal(weighted.support_, np.sort(rows[repeated.support_]))


def test_class_weights_and_probabilities():
    X, y, views = make_views(1500, gaps=(0.7, 0.7))
    train = np.r_[np.flatnonzero(y == 0)[:250], np.flatnonzero(y == 1)[:25]]
    plain = kw.EMKLClassifier(views).fit(X[train], y[train])
    balanced = clone(plain).set_params(class_weight="balanced").fit(X[train], y[train])
    rare = X[y == 1][25:]
    assert balanced.predict(rare).mean() > plain.predict(rare).mean() + 0.2
    assert_array_equal(plain.predict_proba(X).argmax(axis=1), plain.predict(X))
    even = clone(plain).fit(X[:300], y[:300])
    confidence = even.predict_proba(X[300:]).max(axis=1).mean()
    assert abs(confidence - even.score(X[300:], y[300:])) < 0.04


def test_missing_views_gaps_and_contributions():
    X, y, views = make_views(400, n_classes=3, gaps=(3, 3))
    X[::4, views["a"]], X[1::4, views["b"]], X[2::8, 0] = np.nan, np.nan, np.nan
    model = kw.EMKLClassifier(views).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.9
    assert np.isnan(model.bandwidth_[::4, 0]).all()
    parts = model.view_contributions(X)
    assert_allclose(parts.sum(axis=1) + model.intercept_, model.decision_function(X), atol=1e-9)
    has_a = np.arange(200) % 4 != 0
    assert_allclose(parts[0, 0], parts[:200][has_a, 0].mean(axis=0), atol=1e-9)
    alone = model.decision_function(X[3::4], view="b")
    assert_allclose(alone, parts[3::4, 1] + parts[0, 0], atol=1e-9)
    assert_allclose(model.decision_function({"b": X[3::4, 4:]}), alone, atol=1e-9)
    assert_allclose(model.decision_function(X[7:8]), model.decision_function(X)[7:8], atol=1e-9)


@pytest.mark.parametrize("rank", [None, 1, 10])
def test_degenerate_rows_give_finite_scores(rank, binary):
    X, y, _ = binary
    X = np.c_[np.r_[X, X[:30], np.zeros((9, 7))], np.ones(119), np.full(119, np.nan)]
    X[3, 8] = 1
    y = np.r_[y, 1 - y[:30], [0] * 8, 2]
    views = {"a": slice(0, 7), "constant": [7], "rare": [8]}
    model = kw.EMKLClassifier(views, rank=rank, delta=[0, 1], bandwidth="auto").fit(X, y)
    assert np.isfinite(model.predict_proba(X)).all()
    assert len(model.support_) == (rank or 82)
    same = kw.EMKLRegressor(rank=rank, delta=1).fit(np.ones((5, 2)), np.arange(5))
    assert_allclose(same.predict(np.ones((1, 2))), 2)


def test_rows_that_swap_their_views_are_not_repeats():
    X, y = np.array([[0.0, 1], [1, 0], [0, 0], [1, 1]]), np.array([0, 1, 0, 1])
    model = kw.EMKLClassifier({"a": [0], "b": [1]}, alpha=0.01).fit(X, y)
    assert_array_equal(model.predict(X), y)


def test_formats_of_the_same_numbers_agree(binary, tmp_path):
    X, y, _ = binary

    def scores(data, **settings):
        kw.save(kw.EMKLClassifier(alpha=0.1, **settings).fit(data, y), tmp_path / "model.kw")
        return kw.load(tmp_path / "model.kw").decision_function(data)

    pixels = np.round(20 * X + 128).clip(0, 255)
    for data in (pixels.astype(np.uint8), (pixels + 1e4).astype(np.float32)):
        assert_allclose(scores(data, scale=None), scores(pixels - 128, scale=None), atol=1e-8)
    counts = sparse.random_array((80, 300), density=0.05, format="csr", rng=0)
    assert_allclose(scores(counts), scores(counts.toarray()), atol=1e-8)


def test_full_rank_is_exact_and_low_rank_is_near_it():
    X, y, views = make_views(1200, n_classes=3)
    exact = kw.EMKLClassifier(views, rank=None).fit(X[:400], y[:400])
    full, low = (clone(exact).set_params(rank=r).fit(X[:400], y[:400]) for r in (400, 60))
    assert (exact.rank_, full.rank_, low.rank_) == (None, None, 60)
    assert_allclose(full.predict_proba(X), exact.predict_proba(X), atol=1e-9)
    assert low.score(X[400:], y[400:]) > exact.score(X[400:], y[400:]) - 0.02
    values = plain_values(X, X[low.support_], np.ones((60, 2)), views)
    fixed = kw.EMKLClassifier(views, scale=None, rank=60, bandwidth=1, alpha=2, calibrate=False)
    coef = plain_coef(values[:400], signs(y[:400]), 1, 2 * plain_start(values[low.support_]))
    assert_allclose(fixed.fit(X[:400], y[:400]).decision_function(X), values @ coef, atol=1e-8)


@pytest.mark.parametrize(
    ("n_rows", "settings", "n_groups"),
    [(20000, {}, None), (9000, {}, 3), (500, {"delta": 1}, None)],
)
@pytest.mark.filterwarnings("ignore:An exact fit")
def test_a_fit_keeps_to_its_budget_or_refuses(n_rows, settings, n_groups):
    X, y, views = make_views(n_rows)
    groups = n_groups and np.arange(n_rows) % n_groups
    model = kw.EMKLClassifier(views, max_memory="8MB", **settings)
    clone(model).fit(X[:50], y[:50])
    tracemalloc.start()
    try:
        accuracy = model.fit(X, y, groups=groups).score(X, y)
        with pytest.raises(MemoryError, match=r"needs [\d,.]+ MB.*rank"):
            clone(model).set_params(rank=None).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10e6
    assert 100 <= model.rank_ < 500
    assert accuracy > 0.95


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kernel", "linear"),
        ("kernel", ["rbf", "laplacian"]),
        ("kernel", kw.kernels.RBF(2)),
        ("bandwidth", "widest"),
        ("bandwidth", 0),
        ("bandwidth", np.ones(79)),
        ("bandwidth", -np.ones(80)),
        ("bandwidth", {"c": 1}),
        ("alpha", 0),
        ("alpha", []),
        ("delta", -1),
        ("delta", []),
        ("rho", None),
        ("rho", -1),
        ("rank", 0),
        ("rank", "low"),
        ("scale", "minmax"),
    ],
)
def test_bad_settings_are_refused_by_name(name, value, binary):
    X, y, views = binary
    with pytest.raises(ValueError, match=name):
        kw.EMKLClassifier(views, **{name: value}).fit(X, y)


def test_rho_must_make_the_inner_product_definite(binary):
    X, y, _ = binary
    model = kw.EMKLClassifier(bandwidth=np.geomspace(0.1, 30, 80))
    needed = model.fit(X, y).rho_
    assert model.set_params(rho=2 * needed).fit(X, y).rho_ == 2 * needed > 0
    with pytest.raises(ValueError, match=f"rho='auto', or {needed:.3g}"):
        model.set_params(rho=needed / 2).fit(X, y)


def test_a_view_that_the_bandwidths_leave_out_has_the_default(binary):
    X, y, views = binary
    partly, default = (
        kw.EMKLClassifier(views, **own).fit(X, y) for own in ({"bandwidth": {"a": 2}}, {})
    )
    assert partly.bandwidth_[:, 1] == pytest.approx(default.bandwidth_[:, 1])


@pytest.mark.parametrize("rank", [None, 60])
def test_learned_weights_turn_down_views_of_noise(rank):
    X, y, views = make_views(600, widths=(2, 2, 2, 2, 2, 2), gaps=(1.2, 0, 0, 0, 0, 0))
    plain, weighted = (
        kw.EMKLClassifier(views, weights=weights, rank=rank).fit(X[:150], y[:150])
        for weights in ("uniform", "auto")
    )
    assert set(plain.view_weights_.values()) == {1 / 6}
    assert weighted.view_weights_["a"] > 0.8
    assert weighted.score(X[150:], y[150:]) > plain.score(X[150:], y[150:])


def test_a_view_of_weight_zero_is_as_if_left_out():
    X, y, views = make_views(60, 3)
    model = kw.EMKLClassifier(views, weights={"a": 2, "b": 0}, delta=0.1).fit(X, y)
    alone = kw.EMKLClassifier({"a": views["a"]}, delta=0.1).fit(X, y)
    assert_allclose(model.decision_function(X), alone.decision_function(X), atol=1e-8)
