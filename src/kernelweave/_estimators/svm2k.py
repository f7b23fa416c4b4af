"""SVM-2K: two support vector machines that pay for disagreeing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernelweave._checks import check_number
from kernelweave._estimators.base import Estimator
from kernelweave._estimators.docstrings import (
    CLASSES,
    SCORES_BY_VIEW,
    SETTINGS,
    SOLUTION,
    documented,
)
from kernelweave._estimators.mixins import Classifier
from kernelweave._estimators.parameters import SVM_PATH, Strengths, objective_of, read_path
from kernelweave._fit.kernel_method import KernelMethod
from kernelweave._solvers.couplings import Agreement


@documented(SETTINGS, CLASSES, SOLUTION, SCORES_BY_VIEW)
@dataclass(eq=False, repr=False, kw_only=True)
class SVM2KClassifier(Classifier, Estimator):
    """SVM-2K (Farquhar et al.): an SVM on each of two views, which pay for disagreeing.

    With each view's kernel the mean of its kernels, each binary task minimises::

        Σ_v [½‖w_v‖² + C_v Σ max(0, 1 − y f_v)] + D Σ max(0, |f_A − f_B| − epsilon)

    It predicts from the mean of the two scores, or with ``view=name`` from one of them. There must
    be exactly two views. A sample weight multiplies both C and D. A training row that lacks a view
    trains the other view alone.

    Parameters
    ----------
    C : "auto", float, list of float or dict, default="auto"
        The positive weight of the hinge loss, or a dict with one for each view. From a list, the
        value with the best held-out loss is chosen. "auto" chooses from 0.1 to 30.
    D : float, default=0.1
        The price of disagreement. At 0 the two SVMs are separate.
    epsilon : float, default=0.1
        The amount by which the two scores may differ for free.

    Attributes
    ----------
    C_ : float or dict
        The value of `C` that was used. It is a dict if `C` is one.

    See Also
    --------
    MVMEDClassifier : A score for each of any number of views.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.SVM2KClassifier(views, kernels="rbf", C=1).fit(X, y)
    >>> model.predict(X[10::50])
    array([0, 1, 2])
    """

    _phrase = "SVM-2K (Farquhar et al., 2005)"
    kernels: Any = "auto"
    normalize: str | None = "trace"
    C: Strengths | Mapping[str, float] = "auto"
    D: float = 0.1
    epsilon: float = 0.1
    multiclass: str = "auto"
    class_weight: Any = None
    calibrate: bool = True
    tol: float = 1e-3
    max_iter: int | None = None
    warm_start: bool = False

    def _method(self) -> KernelMethod:
        check_number("D", self.D, at_least=0)
        check_number("epsilon", self.epsilon, at_least=0)
        by_view = None
        if isinstance(self.C, Mapping):
            by_view = dict(self.C)
            for name, value in by_view.items():
                check_number(f"C[{name!r}]", value, above=0)
            path = read_path(max(by_view.values(), default=1), SVM_PATH)
        else:
            path = read_path(self.C, SVM_PATH)
        loss = Agreement(D=float(self.D), epsilon=float(self.epsilon), by_view=by_view)
        return KernelMethod(objective_of(self, loss, "C", path), self.kernels, self.normalize)
