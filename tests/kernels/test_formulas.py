"""A kernel that states only its measure and its formula works everywhere."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import kernelweave as kw
from kernelweave._kernels.column_sums import ColumnSum, Overlap
from kernelweave._kernels.kernel import Kernel
from kernelweave._kernels.measures import Secants
from kernelweave._kernels.operand import Operand
from kernelweave._kernels.secants import Change
from kernelweave._runtime.elementwise import capped_exp, inverse_root, minimum, power, quotient
from kernelweave.inspection import explain


class MinMax(Kernel):
    """Σ min(x, z) / Σ max(x, z), which depends on each row's own measure."""

    _name = "minmax"
    _measure = Overlap()
    _on_counts = True

    @staticmethod
    def _formula(overlap, left, right):
        return quotient(overlap, left + right - overlap)


class SquaredDifferences(ColumnSum):
    @staticmethod
    def term(x, z):
        return (x - z) * (x - z)


class Cauchy(Kernel):
    """1 / (1 + ‖x − z‖² / width), with a parameter and a measure of its own."""

    _name = "cauchy"
    _measure = SquaredDifferences()
    _fused = True

    def __init__(self, width=20.0):
        self.width = width

    @staticmethod
    def _formula(squares, left, right, width):
        return quotient(width, squares + width)


def min_max(X, Z):
    return np.minimum(X[:, None], Z).sum(axis=2) / np.maximum(X[:, None], Z).sum(axis=2)


def cauchy(X, Z):
    return 1 / (1 + ((X[:, None] - Z) ** 2).sum(axis=2) / 20)


NEW_KERNELS = [(MinMax(), min_max), (Cauchy(), cauchy)]


def make_counts():
    """Counts that are mostly zeros, of which column 4 follows the label."""
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    X = rng.poisson(0.04, (60, 60)).astype(float)
    X[:, 0] = 1
    X[:, 4] = 3 * y + rng.poisson(0.5, 60)
    return X, y


@pytest.mark.parametrize("device", ["cpu", "torch:cpu"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("kernel", "expected"), NEW_KERNELS)
def test_a_new_kernel_gives_its_values_on_any_device(kernel, expected, form, device, monkeypatch):
    if device != "cpu":
        pytest.importorskip("torch")
        from strict_device import make_strict

        make_strict(monkeypatch)
    X, _ = make_counts()
    fusion = kw.KernelFusion(kernels=kernel, scale=None, normalize=None, device=device)
    assert_allclose(fusion.fit(form(X[:40])).transform(form(X)), expected(X, X[:40]), atol=1e-12)
    assert_allclose(kernel(form(X)), expected(X, X), atol=1e-12)


@pytest.mark.parametrize("kernel", [MinMax(), Cauchy()])
def test_a_new_kernel_is_fitted_without_room_for_its_matrix(kernel):
    X = np.random.default_rng(0).gamma(2, size=(600, 4))
    y = X[:, 0] > X[:, 1]
    model = kw.MKMEDClassifier(kernels=kernel, c=2, rank=None, tol=1e-4, calibrate=False, n_jobs=1)
    expected = model.fit(X, y).decision_function(X[:50])
    model.set_params(max_memory="1.5MB").fit(X, y)
    assert_allclose(model.decision_function(X[:50]), expected, atol=1e-2)


@pytest.mark.parametrize("kernel", [MinMax(), Cauchy()])
def test_a_new_kernel_is_explained(kernel):
    X, y = make_counts()
    model = kw.MKMEDClassifier(kernels=kernel, scale=None, c=4).fit(X, y)
    assert explain(model, X).std().idxmax() == 4

    # A row that leaves the baseline in two columns has its whole change divided between them.
    baseline = X.mean(axis=0)
    moved = baseline.copy()
    moved[[4, 7]] += [2, 1]
    parts = explain(model, moved[None]).iloc[0]
    change = np.diff(model.decision_function(np.array([baseline, moved])))
    assert_allclose(parts[[4, 7]].sum(), change, rtol=1e-8)
    assert abs(parts[4]) > abs(parts[7]) > 0


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, left, right: 1 - (m - 2 * left) * right + 3,
        lambda m, left, right: capped_exp(-m * left),
        lambda m, left, right: m * inverse_root(left + right),
        lambda m, left, right: quotient(m, left + m),
        lambda m, left, right: power(m - left, 3),
        lambda m, left, right: minimum(m, left) + abs(m - right),
    ],
)
def test_secants_leave_nothing_of_a_change_over(formula):
    rng = np.random.default_rng(0)
    measure = rng.uniform(0.1, 2, (6, 5))
    left = rng.uniform(0.1, 2, (6, 1))
    right = rng.uniform(0.1, 2, (1, 5))
    values = formula(measure, left, right)
    change = formula(Change(measure, in_measure=1.0), Change(left, in_diag=1.0), Change(right))
    divided = change.in_measure * (measure - measure[-1]) + change.in_diag * (left - left[-1])
    assert_allclose(change.values, values, atol=1e-12)
    assert_allclose(divided, values - values[-1], atol=1e-12)


def test_a_column_sum_divides_the_change_of_a_rows_own_measure():
    rng = np.random.default_rng(0)
    rows, centres = (Operand(X, Overlap().diag(X)) for X in rng.random((2, 7, 4)))
    secants = Secants(in_measure=rng.normal(size=(7, 7)), in_diag=rng.normal(size=7))
    measure = np.minimum(rows.table[:, None], centres.table).sum(axis=2)
    change = np.vecdot(secants.in_measure, measure - measure[-1])
    change += secants.in_diag * (rows.diag - rows.diag[-1])
    assert_allclose(Overlap().column_parts(rows, centres, secants, None).sum(axis=1), change)


@pytest.mark.parametrize("kernel", [kw.kernels.Cosine(), kw.kernels.Polynomial()])
def test_a_formula_gives_the_same_values_once_compiled(kernel, monkeypatch):
    X, _ = make_counts()
    X[3] = 0
    monkeypatch.setattr(type(kernel), "_fused", True)
    fusion = kw.KernelFusion(kernels=kernel, scale=None, normalize=None)
    assert_allclose(fusion.fit_transform(X), kernel(X), atol=1e-12)
