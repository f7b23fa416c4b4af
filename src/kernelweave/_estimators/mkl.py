"""The classical losses on a combined kernel: classification, regression and novelty detection."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from kernelweave._arrays import Array
from kernelweave._checks import check_choice, check_number, warn
from kernelweave._estimators.base import Estimator
from kernelweave._estimators.lazy import lazy_on_dask
from kernelweave._estimators.mixins import (
    Classifier,
    Regressor,
    partial_fit,
    takes_batches,
    view_contributions,
)
from kernelweave._estimators.parameters import SVM_STRENGTHS, kernel_options, read_strengths
from kernelweave._fit.kernel_method import KernelMethod
from kernelweave._fit.search import Ladder
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import Outcome
from kernelweave._solvers.losses import (
    EpsilonInsensitive,
    Hinge,
    OneClass,
    SquaredError,
    SquaredHinge,
)

_LOSSES: dict[str, Any] = {
    "hinge": Hinge,
    "squared_hinge": SquaredHinge,
    "squared_error": SquaredError,
}
_RIDGE_STRENGTHS = Ladder([0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4])
_SVR_STRENGTHS = Ladder([0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0])  # in the target's deviations


@dataclass(eq=False, repr=False, kw_only=True)
class MKLClassifier(Classifier, Estimator):
    """A support vector machine, or least squares, on a combined kernel.

    Each binary task minimises ½‖w‖² + C Σ L(y f(x)).

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    weights : "auto", "uniform", numbers, a name such as "simplemkl", or a `Weighting`
    C : "auto", a positive number, or a list to choose from
    loss : "hinge", max(0, 1 − m); "squared_hinge", its square; or "squared_error", (1 − m)²

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    kernels: Any = "auto"
    normalize: str | None = "trace"
    weights: Any = "auto"
    C: Any = "auto"
    loss: str = "hinge"
    per_class_weights: bool = False
    multiclass: str = "auto"
    class_weight: Any = None
    calibrate: bool = True
    tol: float = 1e-3
    max_iter: int | None = None
    warm_start: bool = False

    partial_fit = partial_fit

    def _method(self) -> KernelMethod:
        check_choice("loss", self.loss, _LOSSES)
        family = "regression" if self.loss == "squared_error" else "margin"
        strengths = read_strengths("C", self.C, SVM_STRENGTHS)
        return KernelMethod(family, _LOSSES[self.loss], "C", strengths, **kernel_options(self))


@dataclass(eq=False, repr=False, kw_only=True)
class MKLRegressor(Regressor, Estimator):
    """Kernel ridge or support vector regression on a combined kernel, for one target or several.

    Each target minimises ½‖w‖² + C Σ L(y − f(x)), and all share the kernel weights.

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    weights : "auto", "uniform", numbers, a name such as "simplemkl", or a `Weighting`
    C : "auto", a positive number, or a list to choose from
    loss : "squared_error", r², which is ridge with alpha = 1 / 2C; or "epsilon_insensitive"
    epsilon : errors up to this size, in the target's units, cost nothing under the second loss

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    kernels: Any = "auto"
    normalize: str | None = "trace"
    weights: Any = "auto"
    C: Any = "auto"
    loss: str = "squared_error"
    epsilon: float = 0.1
    calibrate: bool = True
    tol: float = 1e-3
    max_iter: int | None = None
    warm_start: bool = False

    def _method(self) -> KernelMethod:
        check_choice("loss", self.loss, ("squared_error", "epsilon_insensitive"))
        check_number("epsilon", self.epsilon, at_least=0)
        ridge = self.loss == "squared_error"
        loss: Any = SquaredError if ridge else partial(EpsilonInsensitive, epsilon=self.epsilon)
        strengths = read_strengths("C", self.C, _RIDGE_STRENGTHS if ridge else _SVR_STRENGTHS)
        options: dict[str, Any] = kernel_options(self) | {"relative": strengths is _SVR_STRENGTHS}
        return KernelMethod("regression", loss, "C", strengths, **options)

    @available_if(takes_batches)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows, which should come in random order.

        The model has `rank` landmarks. It goes on from a low-rank `fit`, and after `load`.
        """
        return self._fit(Numbers(), X, y, sample_weight, None, batches=True)


@dataclass(eq=False, repr=False, kw_only=True)
class MKLOneClass(OutlierMixin, Estimator):
    """Novelty detection: a one-class support vector machine on a combined kernel.

    It separates the rows from the origin in feature space, so here `normalize` rescales the
    kernels without centring them.

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    weights : "auto", which is uniform as there are no labels; numbers; or `LpNorm`
    nu : at most about this share of the training rows counts as novel

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    kernels: Any = "auto"
    normalize: str | None = "trace"
    weights: Any = "auto"
    nu: float = 0.5
    tol: float = 1e-3
    max_iter: int | None = None
    warm_start: bool = False

    view_contributions = view_contributions

    def _method(self) -> KernelMethod:
        check_number("nu", self.nu, above=0, at_most=1)
        options: dict[str, Any] = kernel_options(self) | {"centred": False}
        return KernelMethod("one-class", OneClass, None, [float(self.nu)], **options)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn where the rows of X lie; y and groups are ignored, as nothing is tuned."""
        if self._fit(Outcome(), X, None, sample_weight, None).offset_[0] <= self.tol:
            warn(
                "The rows surround the origin in feature space, so the model cannot tell novel "
                "rows from familiar ones. Use kernels='rbf'."
            )
        return self

    @lazy_on_dask
    def decision_function(self, X: Any, view: str | None = None) -> Array:
        """Negative for novel rows, positive for familiar ones."""
        return self._scores(X, view)[:, 0]

    @lazy_on_dask
    def score_samples(self, X: Any) -> Array:
        """The decision function without its offset."""
        return self._scores(X)[:, 0] + self.offset_

    @lazy_on_dask
    def predict(self, X: Any, view: str | None = None) -> Array:
        """−1 for novel rows and 1 for the others; with `view`, from that view alone."""
        return np.where(self._scores(X, view)[:, 0] < 0, -1, 1)
