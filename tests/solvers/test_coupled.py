import _thread
import threading
import tracemalloc
from unittest.mock import Mock

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import features, margin_risk, rbf_stack
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC
from synthetic import make_views

import kernelweave as kw
from kernelweave._gram import tiled_matrix
from kernelweave._solvers import cycles
from kernelweave.kernels import RBF, Linear

PLAIN = {"kernels": RBF(0.2), "scale": None, "normalize": None, "calibrate": False}
both_methods = pytest.mark.parametrize("method", ["mvmed", "svm2k"])


def classifier(method, views, strength=4, **settings):
    settings = {"kernels": "rbf", **settings}
    if method == "mvmed":
        return kw.MVMEDClassifier(views, c=strength, **settings)
    return kw.SVM2KClassifier(views, C=strength, **{"D": 0.5, **settings})


def solve_primal(model, stack, y, weights, present):
    """Each view's training scores and the objective, by CVXPY."""
    blocks = [features(stack[:, :, view]) for view in range(stack.shape[2])]
    parts = [cp.Variable(block.shape[1]) for block in blocks]
    scores = [block @ part + cp.Variable() for block, part in zip(blocks, parts, strict=True)]
    margins = [cp.multiply(2.0 * y - 1, score) for score in scores]
    if isinstance(model, kw.MVMEDClassifier):
        least = cp.Variable(len(y))
        risk, constraints = margin_risk("med", model.c, least, weights)
        constraints += [least[has] <= own[has] for own, has in zip(margins, present.T, strict=True)]
    else:
        apart = cp.pos(cp.abs(scores[0] - scores[1]) - model.epsilon)
        risk, constraints = model.D * (weights * present.all(axis=1)) @ apart, []
        for name, own, has in zip(model.views, margins, present.T, strict=True):
            risk += margin_risk("hinge", model.C[name], own, weights * has)[0]
    size = sum(cp.sum_squares(part) for part in parts)
    problem = cp.Problem(cp.Minimize(size / 2 + risk), constraints)
    problem.solve(solver=cp.CLARABEL)
    return np.column_stack([score.value for score in scores]), problem.value


def check_against_primal(model, X, y, missing, stack=None):
    rng, views = np.random.default_rng(0), model.views
    weights, present = rng.uniform(0.3, 3, len(y)), np.ones((len(y), len(views)), bool)
    present[np.arange(missing), np.arange(missing) % len(views)] = False
    stack = rbf_stack(X, views) if stack is None else stack
    scores, objective = solve_primal(model, stack, y, weights, present)
    gappy = X.copy()
    for columns, has in zip(views.values(), present.T, strict=True):
        gappy[~has, columns] = np.nan
    model.fit(gappy, y, sample_weight=weights)
    own = np.column_stack([model.decision_function(X, view=name) for name in views])
    assert_allclose(own, scores, atol=2e-3)
    assert_allclose(model.decision_function(gappy), scores.mean(axis=1, where=present), atol=2e-3)
    assert model.objective_ == pytest.approx(objective, rel=1e-5)
    assert 0 <= model.duality_gap_ < 1e-4


@pytest.mark.parametrize(
    ("n_views", "c", "missing"), [(2, 1.5, 0), (2, 64, 0), (3, 8, 0), (3, 8, 20), (10, 4, 0)]
)
def test_mvmed_matches_the_primal(n_views, c, missing):
    X, y, views = make_views(50, widths=[3] * n_views)
    check_against_primal(kw.MVMEDClassifier(views, c=c, tol=1e-6, **PLAIN), X, y, missing)


@pytest.mark.parametrize(
    ("C", "D", "epsilon", "missing"),
    [
        ((1, 1), 0.1, 0.1, 0),
        ((5, 0.3), 2, 0.2, 0),
        ((0.2, 3), 30, 0.01, 0),
        ((2, 2), 1, 0, 0),
        ((2, 1), 1, 0.1, 20),
    ],
)
def test_svm2k_matches_the_primal(C, D, epsilon, missing):
    X, y, views = make_views(60)
    y[::4] = 0  # with unequal classes the optimum has Σβ ≠ 0, which pairs alone cannot reach
    settings = {"C": dict(zip(views, C, strict=True)), "D": D, "epsilon": epsilon}
    check_against_primal(kw.SVM2KClassifier(views, tol=1e-6, **settings, **PLAIN), X, y, missing)


def test_a_views_kernel_is_the_mean_of_its_kernels(binary):
    X, y, views = binary
    stack = rbf_stack(X, views)
    stack[:, :, 0] = (stack[:, :, 0] + X[:, :4] @ X[:, :4].T) / 2
    kernels = {"a": [RBF(0.2), Linear()], "b": RBF(0.2)}
    model = kw.MVMEDClassifier(views, c=4, tol=1e-6, **PLAIN | {"kernels": kernels})
    check_against_primal(model, X, y, 0, stack)
    assert_allclose(model.weights_, [0.25, 0.25, 0.5])
    assert model.view_weights_ == pytest.approx({"a": 0.5, "b": 0.5})


def test_svm2k_without_coupling_is_two_svms(binary):
    X, y, views = binary
    model = kw.SVM2KClassifier(views, C={"b": 0.5, "a": 3}, D=0, tol=1e-7, **PLAIN).fit(X, y)
    for name, columns in views.items():
        alone = SVC(C=model.C_[name], gamma=0.2, tol=1e-7).fit(X[:, columns], y)
        expected = alone.decision_function(X[:, columns])
        assert_allclose(model.decision_function(X, view=name), expected, atol=1e-4)
        assert_array_equal(model.predict(X, view=name), alone.predict(X[:, columns]))


@pytest.mark.parametrize("scheme", ["ovr", "ovo"])
def test_mvmed_on_one_view_is_med(multiclass, scheme):
    X, y, _ = multiclass
    settings = {"c": 8, "tol": 1e-7, "multiclass": scheme, **PLAIN}
    ours, med = kw.MVMEDClassifier(**settings).fit(X, y), kw.MKMEDClassifier(**settings).fit(X, y)
    assert_allclose(ours.decision_function(X), med.decision_function(X), atol=1e-5)
    assert ours.objective_ == pytest.approx(med.objective_)


@both_methods
@pytest.mark.parametrize(("n_classes", "scheme"), [(2, "ovr"), (3, "ovo")])
def test_a_small_budget_is_kept_and_gives_the_same_model(method, n_classes, scheme):
    X, y, views = make_views(800, n_classes, gaps=(3, 3))
    settings = {"multiclass": scheme, "tol": 1e-4, "calibrate": False}
    stored = classifier(method, views, **settings).fit(X, y)
    small = classifier(method, views, max_memory="2MB", **settings).fit(X[:500], y[:500])
    tracemalloc.start()
    small.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * 2e6
    assert_allclose(small.view_contributions(X), stored.view_contributions(X), atol=5e-3)


def test_kernels_that_are_not_stored_take_few_rounds_and_share_the_cache(monkeypatch):
    X, y, views = make_views(5200, gaps=(1, 1))
    monkeypatch.setattr(cycles, "_LARGEST_SET", 500)
    rounds, make = [], cycles.CycleSet
    monkeypatch.setattr(cycles, "CycleSet", lambda *given: rounds.append(1) or make(*given))
    monkeypatch.setattr(tiled_matrix, "RowCache", caches := Mock(wraps=tiled_matrix.RowCache))
    model = classifier("mvmed", views, 1.25, kernels="auto", calibrate=False, max_memory="200MB")
    assert model.fit(X, y).duality_gap_ < 1e-3
    assert len(rounds) < 200
    first, second = (len(call.args[0]) for call in caches.call_args_list)
    assert first == pytest.approx(second, rel=0.1)


@both_methods
@pytest.mark.parametrize("scheme", ["ovr", "ovo"])
def test_tunes_calibrates_and_survives_a_file(method, scheme, multiclass, tmp_path):
    X, y, views = multiclass
    model = classifier(method, views, [2, 8], kernels="auto", multiclass=scheme)
    model.fit(X, np.array(list("wxyz"))[y], groups=np.arange(len(y)) // 2)
    assert (model.c_ if method == "mvmed" else model.C_) in (2, 8)
    assert model.score(X, model.classes_[y]) > 0.7
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))
    n_tasks = 4 if scheme == "ovr" else 6
    assert model.view_intercepts_.shape == (2, n_tasks)
    assert model.dual_coef_.shape == (2 * n_tasks, len(model.support_))
    kw.save(model, tmp_path / "model.kw")
    loaded = kw.load(tmp_path / "model.kw")
    for view in (None, "b"):
        assert_array_equal(loaded.predict_proba(X, view), model.predict_proba(X, view))


@both_methods
def test_contributions_add_up_and_a_missing_view_has_none(method, multiclass):
    X, y, views = multiclass
    X[:10, views["a"]] = X[10:20, views["b"]] = np.nan
    model = classifier(method, views, calibrate=False).fit(X, y)
    parts, scores = model.view_contributions(X), model.decision_function(X)
    assert_allclose(parts.sum(axis=1) + model.intercept_, scores)
    assert not parts[:10, 0].any()
    assert_allclose(scores[:10], model.decision_function(X[:10], view="b"))
    assert_allclose(scores[25:26], model.decision_function(X[25:26]))


@both_methods
def test_precomputed_and_sparse_input_give_the_same_model(method, binary):
    X, y, views = binary
    settings = {"scale": None, "tol": 1e-7, "calibrate": False}
    model = classifier(method, views, kernels=RBF(0.2), **settings)
    expected = model.fit(X, y).decision_function(X + 1)
    assert_allclose(model.fit(sparse.csr_array(X), y).decision_function(X + 1), expected, atol=1e-5)
    stacked = classifier(method, None, kernels="precomputed", **settings).fit(
        rbf_stack(X, views), y
    )
    assert_allclose(stacked.decision_function(rbf_stack(X + 1, views, X)), expected, atol=1e-5)


@both_methods
def test_weights_count_as_repeats(method, binary):
    X, y, views = binary
    counts = np.arange(len(y)) % 3
    weighted = classifier(method, views, tol=1e-8).fit(X, y, sample_weight=counts)
    repeated = classifier(method, views, tol=1e-8).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-5)
    assert counts[weighted.support_].all()


@both_methods
def test_warm_start_resumes(method, multiclass):
    X, y, views = multiclass
    model = classifier(method, views, 8, warm_start=True, calibrate=False).fit(X, y)
    cold, scores = model.n_iter_, model.decision_function(X)
    assert model.fit(X, y).n_iter_ < cold / 10
    for strength in (32, 2, 8):
        model.set_params(**{"c" if method == "mvmed" else "C": strength}).fit(X, y)
    assert_allclose(model.decision_function(X), scores, atol=2e-2)
    assert model.fit(X, y[::-1]).duality_gap_ < 1e-2


@both_methods
def test_an_early_stop_warns_and_reports_a_true_gap(method, binary):
    X, y, views = binary
    exact = classifier(method, views, tol=1e-8, calibrate=False).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        early = classifier(method, views, max_iter=60, calibrate=False).fit(X, y)
    assert (early.n_iter_, early.converged_) == (60, False)
    assert early.objective_ < exact.objective_ <= early.objective_ / (1 - early.duality_gap_)


@both_methods
@pytest.mark.parametrize("fault", ["opposite labels", "constant view", "twins"])
def test_degenerate_data_converges(method, fault, binary):
    X, y, views = binary
    if fault == "opposite labels":
        X, y = np.vstack([X, X, X]), np.r_[y, y, 1 - y]
    elif fault == "constant view":
        X[:, views["b"]] = 7
    else:
        views = {"a": views["a"], "b": views["a"]}
    model = classifier(method, views, 30).fit(X, y)
    assert model.duality_gap_ < 1e-2
    assert np.isfinite(model.predict_proba(X)).all()


@both_methods
def test_a_view_that_a_whole_class_lacks_is_named(method, binary):
    X, y, views = binary
    X[y == 0, views["b"]] = np.nan
    with pytest.warns(UserWarning, match="class 'no' has view 'b'"):
        model = classifier(method, views, 30).fit(X, np.array(["no", "yes"])[y])
    assert model.duality_gap_ < 1e-2
    assert np.isfinite(model.predict_proba(X)).all()


@both_methods
def test_a_class_of_one_row_is_fitted(method, binary):
    X, y, views = binary
    y[0] = 2
    model = classifier(method, views, multiclass="ovo").fit(X[:50], y[:50])
    assert np.isfinite(model.predict_proba(X)).all()
    assert model.score(X[50:], y[50:]) > 0.8


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (kw.SVM2KClassifier(), "two views, but got 1.*MKLClassifier"),
        (kw.SVM2KClassifier({"a": [0], "b": [1], "c": [2]}), "got 3.*MVMEDClassifier"),
        (kw.SVM2KClassifier({"a": [0], "b": [1]}, C={"a": 1, "c": 1}), "each view .'a', 'b'"),
        (kw.SVM2KClassifier({"a": [0], "b": [1]}, C={"a": 1, "b": 0}), r"C\['b'\]"),
        (kw.SVM2KClassifier(D=-1), "D must"),
        (kw.SVM2KClassifier(epsilon=np.nan), "epsilon must"),
        (kw.MVMEDClassifier(c=1), "c must be greater than 1"),
    ],
)
def test_bad_settings_are_refused(model, message, binary):
    with pytest.raises(ValueError, match=message):
        model.fit(*binary[:2])


def test_ctrl_c_ends_a_fit_that_would_run_for_hours():
    X, y, views = make_views(1500, 3, gaps=(0, 0))
    model = classifier("svm2k", views, 1e7, kernels="linear", tol=1e-9, max_iter=10**12)
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert not hasattr(model, "dual_coef_")


def test_a_huge_c_stays_short_of_the_pole():
    X, y, views = make_views(300, gaps=(0, 0))
    model = classifier("mvmed", views, 1e6, kernels="linear", max_iter=50_000, calibrate=False)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    assert np.abs(model.dual_coef_).sum(axis=0).max() < 1e6
    assert np.isfinite(model.objective_)
