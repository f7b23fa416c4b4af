import cvxpy as cp
import numpy as np
import pytest
from estimators import classifier
from numpy.testing import assert_allclose
from reference import features, normalised, rbf_stack, solve_primal
from scipy.optimize import minimize
from sklearn.feature_selection import SelectKBest
from synthetic import make_smooth, make_views
from threadpoolctl import threadpool_limits

import kernelweave as kw
from kernelweave._gram.gram import Gram
from kernelweave.weights import Alignment, EasyMKL, Grid, LpNorm, Nonlinear, Weighting

STACKED = {"kernels": "precomputed", "normalize": None, "calibrate": False}
LOSSES = ["med", "hinge", "squared_hinge", "squared_error"]


@pytest.fixture
def stack():
    X, y, views = make_views(50, widths=(3, 3, 2, 2), gaps=(1.5, 1, 0, 0))
    return rbf_stack(X, views), y


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("p", [1, 1.5, 2])
def test_three_solvers_reach_the_primal_optimum(stack, loss, p):
    K, y = stack
    scores, objective = solve_primal(np.moveaxis(K, 2, 0), y, loss, 2, p=p)
    for solver in ("newton", "simplemkl", "group_lasso"):
        model = classifier(loss, 2, weights=LpNorm(p, solver, 1e-5), **STACKED).fit(K, y)
        assert_allclose(model.decision_function(K), scores, atol=1e-2)
        assert model.objective_ == pytest.approx(objective, rel=3e-5)
        assert model.duality_gap_ <= 1e-5
        assert np.linalg.norm(model.weights_, p) == pytest.approx(1)


@pytest.mark.parametrize(("loss", "n_classes"), [("hinge", 2), ("med", 3), ("squared_error", 2)])
def test_newton_among_many_kernels_proves_its_optimum_in_few_passes(loss, n_classes, monkeypatch):
    X, y, views = make_views(40, n_classes, widths=[1] * 300, gaps=[2] * 3 + [0] * 297)
    K, passes, quadratic = np.ascontiguousarray(rbf_stack(X, views)), [], Gram.quadratic
    monkeypatch.setattr(Gram, "quadratic", lambda *given: passes.append(1) or quadratic(*given))
    model = classifier(loss, 4, weights=LpNorm(1, tol=1e-5), **STACKED).fit(K, y)
    assert len(passes) <= 14
    a, support = model.dual_coef_, model.support_
    squares = np.einsum("ti,ijk,tj->k", a, K[np.ix_(support, support)], a)
    assert (squares.max() - model.weights_ @ squares) / 2 <= 2e-5 * model.objective_
    slow = classifier(loss, 4, weights=LpNorm(1, "group_lasso", 1e-3), **STACKED).fit(K, y)
    assert slow.objective_ * (1 - 2e-3) <= model.objective_ <= slow.objective_ * (1 + 1e-3)


@pytest.mark.parametrize("normalize", [None, "trace"])
@pytest.mark.parametrize("form", ["plain", "reordered", "missing"])
def test_the_memory_order_of_stacked_kernels_changes_nothing(normalize, form):
    X, y, views = make_views(150, widths=[1] * 20, gaps=[2] * 3 + [0] * 17)
    K, weights = np.ascontiguousarray(rbf_stack(X, views)), np.arange(150) % 7 > 0
    if form == "missing":
        K[:9, :, 1] = K[:, :9, 1] = np.nan
    chosen = {str(k): [k] for k in range(19, 1, -1)} if form == "reordered" else None
    settings = STACKED | {"normalize": normalize, "views": chosen}
    model = classifier("squared_error", 1, weights=LpNorm(2, tol=1e-6), **settings)
    found = model.fit(K, y, weights).weights_
    assert_allclose(found, model.fit(np.asfortranarray(K), y, weights).weights_, atol=1e-6)


@pytest.mark.parametrize("solver", ["newton", "simplemkl", "group_lasso"])
def test_dropped_kernels_are_exactly_zero_and_never_read(solver):
    X, y, views = make_views(90, widths=[2] * 8, gaps=[3] + [0] * 7)
    model = kw.MKMEDClassifier(views, kernels="linear", c=1.5, weights=LpNorm(solver=solver))
    dropped = np.repeat(model.fit(X, y).weights_ == 0, 2)
    assert dropped.sum() >= 6
    scores = model.decision_function(X)
    X[:, dropped] = 1e300
    assert_allclose(model.decision_function(X), scores)


@pytest.mark.parametrize("lam", [0.1, 0.8, 1])
def test_easymkl_matches_its_quadratic_programme(stack, lam):
    K, y = stack
    signs, g = 2.0 * y - 1, cp.Variable(len(y), nonneg=True)
    margin = cp.sum_squares(features(K.sum(axis=2)).T @ cp.multiply(signs, g))
    sums = [cp.sum(g[y == label]) == 1 for label in (0, 1)]
    cp.Problem(cp.Minimize((1 - lam) * margin + lam * cp.sum_squares(g)), sums).solve(cp.CLARABEL)
    expected = np.einsum("i,ijk,j->k", signs * g.value, K, signs * g.value)
    model = kw.MKLClassifier(weights=EasyMKL(lam), C=1, tol=1e-7, **STACKED).fit(K, y)
    assert_allclose(model.weights_, expected / expected.sum(), atol=1e-4)


def test_alignment_matches_its_quadratic_programme(stack):
    K, y = stack
    centring = np.eye(len(y)) - 1 / len(y)
    columns = np.column_stack([(centring @ K[:, :, k] @ centring).ravel() for k in range(4)])
    v, ideal = cp.Variable(4, nonneg=True), np.outer(2 * y - 1, 2 * y - 1).ravel()
    cp.Problem(cp.Minimize(cp.sum_squares(columns @ v - ideal))).solve(cp.CLARABEL)
    model = kw.MKLClassifier(weights=Alignment(), C=1, **STACKED).fit(K, y)
    assert_allclose(model.weights_, v.value / v.value.sum(), atol=1e-5)


def test_evidence_is_near_the_maximum_of_the_marginal_likelihood():
    X, _, views = make_views(150, widths=(2, 2, 2))
    y = np.sin(X[:, 0]) + 0.5 * np.cos(X[:, 2]) + 0.2 * np.random.default_rng(1).normal(size=150)
    K = np.dstack([normalised(one, 150, "trace") for one in np.moveaxis(rbf_stack(X, views), 2, 0)])

    def surprise(logs):
        covariance = K @ np.exp(logs[:3]) + np.exp(logs[3]) * np.eye(150) + 1
        return (y - y.mean()) @ np.linalg.solve(covariance, y - y.mean()) + np.linalg.slogdet(
            covariance
        )[1]

    with threadpool_limits(1):  # threads only slow such small matrices down
        best = np.exp(minimize(surprise, np.full(4, -2.0)).x[:3])
    model = kw.MKLRegressor(kernels="precomputed", weights="evidence").fit(K, y)
    assert_allclose(model.weights_, best / best.sum(), atol=0.03)


def test_grid_chooses_weights_and_c_together():
    X, y, views = make_views(120, gaps=(2, 0))
    paper = {"kernels": "linear", "scale": None, "normalize": "sphere", "weights": Grid(0.25)}
    model = kw.MKMEDClassifier(views, c=2.0 ** np.arange(-5, 6), **paper).fit(X, y)
    assert model.weights_[0] in (0.75, 1)
    assert model.c_ in (2, 4, 8, 16, 32)
    with pytest.raises(ValueError, match=r"points.*LpNorm"):
        model.set_params(views={str(k): [k] for k in range(7)}, weights=Grid(0.01)).fit(X, y)


@pytest.mark.parametrize("inner", ["auto", "l1", "alignment"])
def test_nonlinear_solves_what_no_sum_of_views_can(inner):
    X = np.random.default_rng(0).normal(size=(500, 4))
    y, views = X[:, 0] * X[:, 2] > 0, {"a": [0, 1], "b": [2, 3]}
    linear = kw.MKMEDClassifier(views, kernels="rbf").fit(X[:200], y[:200])
    product = kw.MKMEDClassifier(views, kernels="rbf", weights=Nonlinear(2, inner)).fit(
        X[:200], y[:200]
    )
    assert linear.score(X[200:], y[200:]) < 0.6
    assert product.score(X[200:], y[200:]) > 0.9
    assert product.kernel_names_[product.weights_.argmax()] == "a:rbf * b:rbf"
    parts = product.view_contributions(X)
    assert_allclose(parts.sum(axis=(1, 2)) + product.intercept_, product.decision_function(X))


@pytest.mark.parametrize(("degree", "count"), [(1, 2), (2, 5), (3, 9)])
def test_nonlinear_offers_every_product_up_to_its_degree(binary, degree, count):
    X, y, views = binary
    model = kw.MKMEDClassifier(views, kernels="rbf", weights=Nonlinear(degree, "l2"), c=4)
    assert len(set(model.fit(X, y).kernel_names_)) == count


@pytest.mark.parametrize("weights", ["auto", "l1", "l2", "alignment", "easymkl", "grid"])
def test_each_class_weights_its_own_view(weights):
    y = np.arange(160) % 4
    X, new = np.random.default_rng(0).normal(size=(2, 160, 3)) + 5 * (y[:, None] == np.arange(3))
    views = {str(k): [k] for k in range(3)}
    chosen = Grid(0.2) if weights == "grid" else weights
    model = kw.MKMEDClassifier(views, kernels="rbf", weights=chosen, per_class_weights=True, c=4)
    assert model.fit(X, y).weights_.shape == (4, 3)
    assert model.weights_[:3].argmax(axis=1).tolist() == [0, 1, 2]
    assert model.set_params(multiclass="ovo").fit(X, y).score(new, y) > 0.9


@pytest.mark.parametrize(
    "weights", ["auto", "l1", "l2", "simplemkl", "alignment", "easymkl", "nonlinear"]
)
def test_twin_and_zero_kernels_get_finite_weights(stack, weights):
    K, y = stack
    K[:, :, 1], K[:, :, 2] = K[:, :, 0], 0
    model = kw.MKMEDClassifier(kernels="precomputed", weights=weights).fit(K, y)
    assert (model.weights_ >= 0).all()
    assert sum(model.view_weights_.values()) == pytest.approx(1)
    assert model.score(K, y) > 0.8


@pytest.mark.parametrize("weights", ["l1", "alignment", "easymkl", "nonlinear", "auto"])
def test_a_thousand_kernels(weights):
    X, y, _ = make_views(40, widths=[1] * 1000, gaps=[4] + [0] * 999)
    K = np.exp(-0.2 * (X[:, None] - X) ** 2)
    model = kw.MKLClassifier(kernels="precomputed", weights=weights, C=1).fit(K, y)
    assert max(model.view_weights_, key=model.view_weights_.get) == "kernel0"


def test_weights_by_view_are_shared_among_its_kernels(binary):
    X, y, views = binary
    kernels = {"a": ["rbf", "linear"], "b": "rbf"}
    model = kw.MKMEDClassifier(views, kernels=kernels, weights={"b": 1, "a": 3}).fit(X, y)
    assert model.kernel_names_ == ["a:rbf", "a:linear", "b:rbf"]
    assert model.weights_.tolist() == [1.5, 1.5, 1]
    assert model.view_weights_ == {"a": 0.75, "b": 0.25}


def test_a_users_own_weighting():
    class BestAlone(Weighting):
        def learn(self, problem):
            corners = np.eye(problem.gram.n_kernels)
            return max(corners, key=problem.held_out_score)

    X, y, views = make_views(80, gaps=(0, 2))
    model = kw.MKLClassifier(views, kernels="rbf", weights=BestAlone()).fit(X, y)
    assert model.view_weights_ == {"a": 0, "b": 1}


@pytest.mark.parametrize("other", ["noise", "constant"])
@pytest.mark.parametrize("loss", ["med", "hinge"])
def test_grid_prefers_the_separating_view_on_an_easy_problem(loss, other):
    X, y, views = make_views(160, 3, gaps=(5, 0))
    if other == "constant":
        X[:, views["b"]] = 1
    model = classifier(loss, "auto", views=views, kernels="rbf", weights="grid")
    assert model.fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.9
    assert model.view_weights_["a"] >= (1 if other == "constant" else 0.7)


def test_a_light_kernel_that_carries_signal_is_kept():
    X, y, views = make_smooth(700)
    y -= 0.62 * X[:, 3]
    model = kw.MKLRegressor(views, kernels={"a": "rbf", "b": "linear"}).fit(X[:500], y[:500])
    assert 0 < model.view_weights_["b"] < 0.04
    assert model.score(X[500:], y[500:]) > 0.95


def test_easymkl_bears_a_class_that_is_held_out_whole():
    X, y, views = make_views(160, 5, gaps=(0, 5))
    model = kw.EMKLClassifier(views, weights="easymkl", transforms={"a": SelectKBest(k=1)})
    model.fit(X[:60], y[:60], groups=y[:60])
    assert model.weights_.sum() == pytest.approx(1)
    assert model.view_weights_["b"] > 0.8
