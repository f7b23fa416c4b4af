"""Maximum entropy discrimination: on a combined kernel, and with a score for each view."""

from dataclasses import dataclass
from typing import Any

from kernelweave._estimators.base import Estimator
from kernelweave._estimators.docstrings import (
    CLASSES,
    SCORES_BY_VIEW,
    SETTINGS,
    SOLUTION,
    WEIGHTS_BY_TASK,
    documented,
)
from kernelweave._estimators.mixins import Classifier, MultiLabelClassifier, partial_fit
from kernelweave._estimators.parameters import Strengths, objective_of, read_med, read_med_path
from kernelweave._fit.kernel_method import KernelMethod
from kernelweave._solvers.couplings import SharedMargin


@documented(SETTINGS, CLASSES, SOLUTION, WEIGHTS_BY_TASK)
@dataclass(eq=False, repr=False, kw_only=True)
class MKMEDClassifier(MultiLabelClassifier, Estimator):
    """Multi-kernel maximum entropy discrimination (Chao and Sun); plain MED on one kernel.

    With K = Σ β_k K_k and Q = diag(y) K diag(y), each binary task solves::

        max  Σ [λ_t + log(1 − λ_t/c)] − ½ λ'Qλ      0 ≤ λ < c,  y'λ = 0

    By default the kernels, their weights β, c and the prior on the margins are all chosen from the
    training rows. The Gaussian prior has −λ_t²/2c in place of the logarithm, and no upper bound.

    Attributes
    ----------
    c_ : float
        The value of `c` that was used.
    margin_prior_ : {"exponential", "gaussian"}
        The prior that was used.

    See Also
    --------
    MKLClassifier : The same combined kernel under the classical losses.
    MVMEDClassifier : A score for each view, in place of one combined kernel.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = kw.MKMEDClassifier({"sepal": [0, 1], "petal": [2, 3]}).fit(X, y)
    >>> model.predict(X[::50])
    array([0, 1, 2])
    >>> max(model.view_weights_, key=model.view_weights_.get)
    'petal'
    """

    _phrase = "multi-kernel maximum entropy discrimination (Chao and Sun, 2016)"
    kernels: Any = "auto"
    normalize: str | None = "trace"
    weights: Any = "auto"
    c: Strengths = "auto"
    margin_prior: str = "auto"
    per_class_weights: bool = False
    multiclass: str = "auto"
    class_weight: Any = None
    calibrate: bool = True
    tol: float = 1e-3
    max_iter: int | None = None
    warm_start: bool = False

    partial_fit = partial_fit

    def _method(self) -> KernelMethod:
        loss, path = read_med(self.margin_prior, self.c)
        objective = objective_of(self, loss, "c", path)
        return KernelMethod(objective, self.kernels, self.normalize, self.weights)


@documented(SETTINGS, CLASSES, SOLUTION, SCORES_BY_VIEW)
@dataclass(eq=False, repr=False, kw_only=True)
class MVMEDClassifier(Classifier, Estimator):
    """Multi-view maximum entropy discrimination (Sun and Chao), for any number of views.

    Each view has its own score, and all must meet one margin at each row. With K_v the mean of view
    v's kernels, Q_v = diag(y) K_v diag(y) and s = Σ_v λ_v, each binary task solves::

        max  Σ [s_t + log(1 − s_t/c)] − ½ Σ_v λ_v'Q_v λ_v      λ_v ≥ 0,  y'λ_v = 0

    It predicts from the mean of the views' scores, or with ``view=name`` from one of them. A
    training row puts no constraint on a view that it lacks.

    Attributes
    ----------
    c_ : float
        The value of `c` that was used.

    See Also
    --------
    MKMEDClassifier : Learns the views' weights, and so can discount a weak view.
    SVM2KClassifier : Ties the scores of two views by charging for their disagreement.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MVMEDClassifier(views, kernels="rbf", c=4).fit(X, y)
    >>> model.predict(X[::50], view="petal")
    array([0, 1, 2])
    """

    _phrase = "multi-view maximum entropy discrimination (Sun and Chao, 2013)"
    kernels: Any = "auto"
    normalize: str | None = "trace"
    c: Strengths = "auto"
    multiclass: str = "auto"
    class_weight: Any = None
    calibrate: bool = True
    tol: float = 1e-3
    max_iter: int | None = None
    warm_start: bool = False

    def _method(self) -> KernelMethod:
        objective = objective_of(self, SharedMargin(), "c", read_med_path(self.c))
        return KernelMethod(objective, self.kernels, self.normalize)
