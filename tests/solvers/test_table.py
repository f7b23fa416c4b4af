"""The table of solvers, and a loss that is added as the manual says."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from synthetic import make_smooth

import kernelweave as kw
from kernelweave._estimators import mkl
from kernelweave._solvers import table
from kernelweave._solvers.couplings import Agreement, SharedMargin
from kernelweave._solvers.cox import Cox
from kernelweave._solvers.losses import MED, Dual, Loss, OneClass

ROUTES = {
    "exact": table.EXACT,
    "low rank": table.LOW_RANK,
    "cluster": table.CLUSTER,
    "batches": table.BATCHES,
}


@pytest.mark.parametrize(
    ("loss", "refused"),
    [
        (MED(), []),
        (OneClass(), ["batches"]),
        (SharedMargin(), ["batches"]),
        (Agreement(D=1, epsilon=0), ["batches"]),
        (Cox(), ["cluster", "batches"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_loss_selects_its_solvers_and_is_refused_the_others(loss, refused):
    assert set(loss.solvers) <= {name for route in ROUTES.values() for name in route.by_name}
    for name, route in ROUTES.items():
        if name in refused:
            with pytest.raises(ValueError, match=r"^Estimator .*loss"):
                route.select(loss, "Estimator")
        else:
            assert route.select(loss, "Estimator") in route.by_name.values()


class Huber(Loss):
    """Squared for errors up to 1, and linear beyond."""

    family = "regression"

    def dual(self, target, weights):
        caps = self.strength * weights
        return Dual.of(target, -caps, caps, ridge=1 / caps)

    def value(self, target, scores):
        errors = np.abs(target - scores)
        return self.strength * np.where(errors < 1, errors**2 / 2, errors - 0.5)


@pytest.mark.parametrize("rank", [None, 20])
def test_a_new_loss_needs_only_its_class_and_its_name(rank, monkeypatch):
    monkeypatch.setitem(mkl._LOSSES, "huber", Huber)
    X, target, _ = make_smooth(60)
    signs = np.sign(target)
    model = kw.MKLClassifier(
        kernels="linear", scale=None, normalize=None, loss="huber", C=2, rank=rank, tol=1e-6
    )

    def primal(point):
        return point[1:] @ point[1:] / 2 + Huber(2).value(signs, X @ point[1:] + point[0]).sum()

    best = minimize(primal, np.zeros(7), tol=1e-10).x
    assert_allclose(model.fit(X, signs).decision_function(X), X @ best[1:] + best[0], atol=1e-3)
