"""The classical losses on a combined kernel: classification, regression and novelty detection."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from kernelweave._arrays import Array
from kernelweave._checks import check_choice, check_number, warn
from kernelweave._estimators.base import Estimator, fitted_model, read_rows, resources_for
from kernelweave._estimators.docstrings import (
    BATCH,
    CLASSES,
    PREDICTING,
    SETTINGS,
    SOLUTION,
    TRAINING,
    WEIGHTS_BY_TASK,
    documented,
)
from kernelweave._estimators.lazy import lazy_on_dask
from kernelweave._estimators.mixins import (
    MultiLabelClassifier,
    Regressor,
    partial_fit,
    takes_batches,
    view_contributions,
)
from kernelweave._estimators.parameters import (
    SVM_PATH,
    Strengths,
    is_auto,
    objective_of,
    read_path,
)
from kernelweave._fit.batches.method import BatchMethod
from kernelweave._fit.kernel_method import KernelMethod
from kernelweave._fit.objective import RegularisationPath
from kernelweave._fit.per_target.method import PerTargetMethod
from kernelweave._model.uncertainty import deviations, variance_components
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import Outcome, has_columns
from kernelweave._solvers.losses import (
    EpsilonInsensitive,
    Hinge,
    Loss,
    OneClass,
    SquaredError,
    SquaredHinge,
)

_LOSSES: dict[str, type[Loss]] = {
    "hinge": Hinge,
    "squared_hinge": SquaredHinge,
    "squared_error": SquaredError,
}
_RIDGE_PATH = RegularisationPath(
    [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4], is_unimodal=True
)
# Further steps cost little here, and a target of noise needs a model that is as good as constant.
_PER_TARGET_PATH = RegularisationPath(
    [1e-4, 0.01, 0.03, 0.06, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 10.0, 30.0, 100.0, 1e3, 1e4]
)
_SVR_PATH = RegularisationPath(
    [0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0], is_unimodal=True, is_relative=True
)


@documented(SETTINGS, CLASSES, SOLUTION, WEIGHTS_BY_TASK)
@dataclass(eq=False, repr=False, kw_only=True)
class MKLClassifier(MultiLabelClassifier, Estimator):
    """A support vector machine, or least squares, on a combined kernel.

    Each binary task minimises::

        ½‖w‖² + C Σ L(y f(x))

    Parameters
    ----------
    C : "auto", float or list of float, default="auto"
        The positive weight of the loss. A larger value fits the training rows more closely. From a
        list, the value with the best held-out loss is chosen. "auto" chooses from 0.1 to 30.
    loss : {"hinge", "squared_hinge", "squared_error"}, default="hinge"
        The loss L of a margin m. These are max(0, 1 − m), its square, and (1 − m)².

    Attributes
    ----------
    C_ : float
        The value of `C` that was used.

    See Also
    --------
    MKMEDClassifier : The same combined kernel under maximum entropy discrimination.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKLClassifier(views, kernels=["linear", "rbf"]).fit(X, y)
    >>> model.predict(X[::50])
    array([0, 1, 2])
    >>> model.predict_proba(X[:5]).shape
    (5, 3)
    """

    _phrase = "a classifier by multiple kernel learning (Gönen and Alpaydın, 2011)"
    kernels: Any = "auto"
    normalize: str | None = "trace"
    weights: Any = "auto"
    C: Strengths = "auto"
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
        objective = objective_of(self, _LOSSES[self.loss](), "C", read_path(self.C, SVM_PATH))
        return KernelMethod(objective, self.kernels, self.normalize, self.weights)


@documented(SETTINGS, SOLUTION)
@dataclass(eq=False, repr=False, kw_only=True)
class MKLRegressor(Regressor, Estimator):
    """Kernel ridge or support vector regression on a combined kernel, for one target or several.

    Each target is a task, and by default all share the kernel weights and C. A task minimises::

        ½‖w‖² + C Σ L(y − f(x))

    Parameters
    ----------
    C : "auto", float or list of float, default="auto"
        The positive weight of the loss. A larger value fits the training rows more closely. From a
        list, the value with the best held-out loss is chosen. "auto" searches from 0.01 to 10⁴ for
        the squared error, and otherwise from 0.03 to 30 standard deviations of the target. Where
        several targets share an automatic C, each one's predictions are then drawn towards its
        mean as far as its held-out scores ask, so that a target of noise is not overfitted.
    loss : {"squared_error", "epsilon_insensitive"}, default="squared_error"
        The loss L of an error r. The first is r², which gives ridge regression with the penalty 1 /
        (2C). The second is ``max(0, |r| − epsilon)``.
    epsilon : float, default=0.1
        Errors up to this size, in the target's units, cost nothing under the second loss.
    per_target_weights : bool, default=False
        Whether each target has its own kernel weights and C. Of more than 8 targets, each takes
        the best of a few mixes, whose factorisations they share. It needs an exact fit of the
        squared error. Wide views are not screened, and transforms must not use the labels.
    tol : float, default=1e-3
        The largest violation of the optimality conditions at which the solver stops. It follows the
        scale of a target whose spread is below 1 or whose size is above 10⁶. At low rank it bounds
        the relative duality gap instead.

    Attributes
    ----------
    C_ : float or ndarray of shape (n_targets,)
        The value of `C` that was used, or with `per_target_weights` each target's. Then `weights_`
        has a row for each target too.
    variance_components_ : dict
        The share of the target's variance for each view and for "noise", by REML on the views'
        kernels; of several targets, an array of shares. It is computed when first read, and needs
        the same as `return_std` in `predict`.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> data = load_iris().data
    >>> X, y = data[:, :3], data[:, 3]
    >>> model = kw.MKLRegressor({"sepal": [0, 1], "petal": [2]}).fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 1)
    0.9
    >>> model.predict_interval(X[1::2], coverage=0.9).shape
    (75, 2)
    """

    _phrase = "a regression by multiple kernel learning (Gönen and Alpaydın, 2011)"
    kernels: Any = "auto"
    normalize: str | None = "trace"
    weights: Any = "auto"
    C: Strengths = "auto"
    loss: str = "squared_error"
    epsilon: float = 0.1
    per_target_weights: bool = False
    calibrate: bool = True
    tol: float = 1e-3
    max_iter: int | None = None
    warm_start: bool = False

    def _outcome(self, y: Any) -> Numbers:
        shares_strength = has_columns(y) and not self.per_target_weights
        return Numbers(takes_gaps=True, learns_shrinkage=shares_strength and is_auto(self.C))

    def _method(self) -> KernelMethod | PerTargetMethod:
        if not self.per_target_weights:
            return self._machine(_RIDGE_PATH)
        if self.loss == "epsilon_insensitive":
            raise ValueError("per_target_weights=True needs loss='squared_error'.")
        return PerTargetMethod(self._machine(_PER_TARGET_PATH))

    def _machine(self, automatic: RegularisationPath) -> KernelMethod:
        check_choice("loss", self.loss, ("squared_error", "epsilon_insensitive"))
        check_number("epsilon", self.epsilon, at_least=0)
        loss: Loss = SquaredError()
        if self.loss == "epsilon_insensitive":
            loss = EpsilonInsensitive(epsilon=self.epsilon)
            automatic = _SVR_PATH
        objective = objective_of(self, loss, "C", read_path(self.C, automatic))
        return KernelMethod(objective, self.kernels, self.normalize, self.weights)

    @documented(PREDICTING)
    def predict(self, X: Any, view: str | None = None, return_std: bool = False) -> Any:
        """Predict the targets of each row.

        Parameters
        ----------
        return_std : bool, default=False
            Whether to add the standard deviations of the Gaussian process whose mean the model is.
            That needs an exact fit of the squared error, on kernels that are not precomputed. The
            first call factorises the kernel of the training rows.

        Returns
        -------
        y : ndarray of shape (n_rows,) or (n_rows, n_targets)
            The predictions, with as many dimensions as y had. Dask input gives a Dask array.
        std : ndarray of the same shape
            Only with `return_std`: the standard deviation of each target, noise included.
        """
        if not return_std:
            return super().predict(X, view)
        std = self._deviations(X, view)
        return super().predict(X, view), std

    @lazy_on_dask
    def _deviations(self, X: Any, view: str | None) -> Array:
        return deviations(fitted_model(self), read_rows(self, X, view), resources_for(self))

    @property
    def variance_components_(self) -> dict[str, float | Array]:
        """The share of the target's variance for each view, and for "noise"."""
        return variance_components(fitted_model(self), resources_for(self))

    def __dir__(self) -> list[str]:
        """Without `variance_components_`, which whoever inspects every name would compute."""
        names = set(object.__dir__(self)) - {"variance_components_"}
        return [name for name in names if hasattr(self, name)]

    @available_if(takes_batches)
    @documented(BATCH)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows, which should come in random order.

        The model has `rank` landmarks. It goes on after `kernelweave.load`, and from `fit`, whose
        support rows then stay its landmarks. A model that it cannot go on from is left as it is,
        with an error. No optimum is checked, so `objective_` and `duality_gap_` are NaN,
        `converged_` is False, and `n_iter_` counts batches. Precomputed kernels, ``rank=None``,
        ``per_target_weights=True`` and gaps in y are refused.

        Parameters
        ----------
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets.

        Returns
        -------
        self : object
            The updated estimator.
        """
        if self.per_target_weights:
            raise ValueError("partial_fit needs per_target_weights=False.")
        method = BatchMethod(self._machine(_RIDGE_PATH))
        return self._fit(method, Numbers(), X, y, sample_weight, in_batches=True)


@documented(SETTINGS, SOLUTION)
@dataclass(eq=False, repr=False, kw_only=True)
class MKLOneClass(OutlierMixin, Estimator):
    """Novelty detection: a one-class support vector machine on a combined kernel.

    It separates the rows from the origin in feature space, in one task. For that reason a linear
    kernel suits it only with ``scale=None``.

    Parameters
    ----------
    normalize : {"trace", "sphere"} or None, default="trace"
        How the kernels are made comparable. Here they are rescaled without being centred: "trace"
        rescales each as a whole, "sphere" gives each row unit length, and None leaves them as they
        are.
    weights : str, Weighting, array-like or dict, default="auto"
        The weights of the kernels. There are no labels, so "auto" is the same as "uniform".
        `kernelweave.weights.LpNorm` and `kernelweave.weights.Consensus` learn them without labels.
        Numbers, one for each kernel or for each view, are used as given.
    nu : float, default=0.5
        At most about this share of the training rows counts as novel. It must be above 0 and at
        most 1.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        The value of `score_samples` below which a row is novel. It is minus `intercept_`.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKLOneClass(views, kernels="rbf", nu=0.1).fit(X[y == 0])
    >>> model.predict(X[::50])  # a row of each species
    array([ 1, -1, -1])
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
        objective = objective_of(self, OneClass(), None, RegularisationPath([float(self.nu)]))
        return KernelMethod(objective, self.kernels, self.normalize, self.weights)

    @documented(TRAINING)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn where the rows of X lie.

        A Dask array or frame is fitted on the active cluster.

        Parameters
        ----------
        y : object, default=None
            It is ignored.
        groups : object, default=None
            It is ignored, as nothing is tuned.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._fit(self._method(), Outcome(), X, sample_weight=sample_weight)
        if self.offset_[0] <= self.tol:
            warn(
                "The rows surround the origin in feature space, so the model cannot tell novel "
                "rows from familiar ones. Use kernels='rbf'."
            )
        return self

    @lazy_on_dask
    @documented(PREDICTING)
    def decision_function(self, X: Any, view: str | None = None) -> Array:
        """Compute how far inside the learned region each row lies.

        Returns
        -------
        scores : ndarray of shape (n_rows,)
            They are negative for novel rows. Dask input gives a Dask array.
        """
        return self._scores(X, view)[:, 0]

    @lazy_on_dask
    @documented(PREDICTING)
    def score_samples(self, X: Any) -> Array:
        """Compute the decision function without its offset.

        Returns
        -------
        scores : ndarray of shape (n_rows,)
            They equal `decision_function` plus `offset_`, and are lower for more novel rows. Dask
            input gives a Dask array.
        """
        return self._scores(X)[:, 0] + self.offset_

    @lazy_on_dask
    @documented(PREDICTING)
    def predict(self, X: Any, view: str | None = None) -> Array:
        """Tell novel rows from familiar ones.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            They are −1 for novel rows and 1 for the others. Dask input gives a Dask array.
        """
        return np.where(self._scores(X, view)[:, 0] < 0, -1, 1)
