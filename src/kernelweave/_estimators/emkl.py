"""Scores that are sums of kernels, each with a training row as centre and its own width."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

from kernelweave._arrays import Array
from kernelweave._checks import check_number, is_auto
from kernelweave._estimators.base import Estimator, fitted_model, resources_for
from kernelweave._estimators.docstrings import CLASSES, EMKL_SETTINGS, EMKL_SOLUTION, documented
from kernelweave._estimators.mixins import Classifier, Regressor
from kernelweave._estimators.parameters import Strengths, as_list, read_strengths
from kernelweave._fit.emkl.method import EMKLMethod
from kernelweave._fit.emkl.penalty import inner_product
from kernelweave._model.row_expansion import RowExpansion


def _emkl_method(self: "EMKLClassifier | EMKLRegressor") -> EMKLMethod:
    deltas = as_list(self.delta)
    for delta in deltas or [self.delta]:  # an empty list is refused as not being a number
        check_number("delta", delta, at_least=0)
    rho = None
    if not is_auto(self.rho):
        check_number("rho", self.rho, at_least=0)
        rho = float(self.rho)
    return EMKLMethod(
        kernel=self.kernel,
        bandwidth=self.bandwidth,
        rule=type(self).bandwidth,
        alphas=None if is_auto(self.alpha) else read_strengths("alpha", self.alpha),
        deltas=sorted({float(delta) for delta in deltas}),
        rho=rho,
        weights=self.weights,
    )


def _inner_product(self: "EMKLClassifier | EMKLRegressor") -> Array:
    """K, the learned inner product of the basis functions."""
    model = fitted_model(self)
    chosen = cast(dict[str, float], model.record.chosen)
    basis = cast(RowExpansion, model.predictor).basis
    return inner_product(basis, chosen["rho"], chosen["delta"], resources_for(self))


@documented(EMKL_SETTINGS, CLASSES, EMKL_SOLUTION)
@dataclass(eq=False, repr=False, kw_only=True)
class EMKLClassifier(Classifier, Estimator):
    """Least squares on a kernel for each training row (Niu and Duan, 2019).

    Each class is a task against the rest, with y = ±1. Its coefficients a are given by::

        S[j, i] = exp(−‖x_j − x_i‖² / t_i²), or another kernel, averaged over the views
        a = (S'S + alpha K)⁻¹ S'y

    K is (S + S')/2 + rho I, drawn towards the rows' distances as strongly as `delta` says.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in sorted order. Two classes are one task, which is positive for the second,
        and more have a task each.
    intercept_ : ndarray of shape (n_tasks,)
        It is all zeros, as the scores have no constant.

    See Also
    --------
    EMKLRegressor : The same model for numeric targets.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = kw.EMKLClassifier({"sepal": [0, 1], "petal": [2, 3]}).fit(X, y)
    >>> model.predict(X[::50])
    array([0, 1, 2])
    """

    _phrase = "a classifier by effective multiple kernel learning (Niu and Duan, 2019)"
    weights: Any = "uniform"
    kernel: Any = "rbf"
    bandwidth: Any = "neighbor"
    alpha: Strengths = "auto"
    delta: float | Iterable[float] = 0.0
    rho: str | float = "auto"
    class_weight: Any = None
    calibrate: bool = True

    _method = _emkl_method
    inner_product_ = property(_inner_product)


@documented(EMKL_SETTINGS, EMKL_SOLUTION)
@dataclass(eq=False, repr=False, kw_only=True)
class EMKLRegressor(Regressor, Estimator):
    """Least squares on a kernel for each training row, for one target or several.

    Each target is a task. With y the target less its mean, the coefficients a are given by::

        S[j, i] = exp(−‖x_j − x_i‖² / t_i²), or another kernel, averaged over the views
        a = (S'S + alpha K)⁻¹ S'y

    K is (S + S')/2 + rho I, drawn towards the rows' distances as strongly as `delta` says. All
    targets share the settings and one factorisation.

    Parameters
    ----------
    bandwidth : str, float, array-like or dict, default="auto"
        The widths t, with the same choices as in `EMKLClassifier`. Smooth targets need wider
        kernels than classes do, so by default leave-one-out chooses among 1, 2, 4, 8 and 16 times a
        row's distance to its 7th nearest distinct row.

    Attributes
    ----------
    intercept_ : ndarray of shape (n_tasks,)
        The mean of each target.

    See Also
    --------
    EMKLClassifier : The same model for classes.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> data = load_iris().data
    >>> X, y = data[:, :3], data[:, 3]
    >>> model = kw.EMKLRegressor({"sepal": [0, 1], "petal": [2]}).fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 1)
    0.9
    """

    _phrase = "a regression by effective multiple kernel learning (Niu and Duan, 2019)"
    weights: Any = "uniform"
    kernel: Any = "rbf"
    bandwidth: Any = "auto"
    calibrate: bool = True
    alpha: Strengths = "auto"
    delta: float | Iterable[float] = 0.0
    rho: str | float = "auto"

    _method = _emkl_method
    inner_product_ = property(_inner_product)
