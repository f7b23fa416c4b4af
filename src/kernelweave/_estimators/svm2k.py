from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from kernelweave._checks import check_number, listing
from kernelweave._estimators.base import Estimator
from kernelweave._estimators.docstrings import (
    CLASSES,
    SCORES_BY_VIEW,
    SETTINGS,
    SOLUTION,
    documented,
)
from kernelweave._estimators.mixins import Classifier
from kernelweave._estimators.parameters import SVM_STRENGTHS, kernel_options, read_strengths
from kernelweave._fit.kernel_method import CoupledMethod, KernelMethod
from kernelweave._fit.plan import Job, Solution
from kernelweave._solvers.couplings import Agreement


@documented(SETTINGS, CLASSES, SOLUTION, SCORES_BY_VIEW)
@dataclass(eq=False, repr=False, kw_only=True)
class SVM2KClassifier(Classifier, Estimator):
    """SVM-2K (Farquhar et al.): an SVM on each of two views, which pay for disagreeing.

    With each view's kernel the mean of its kernels, each binary task minimises::

        Σ_v [½‖w_v‖² + C_v Σ max(0, 1 − y f_v)] + D Σ max(0, |f_A − f_B| − epsilon)

    It predicts from the mean of the two scores, or with ``view=name`` from one of them. There must
    be exactly two views.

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

    kernels: Any = "auto"
    normalize: str | None = "trace"
    C: Any = "auto"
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
        by_view = dict(self.C) if isinstance(self.C, Mapping) else None
        for name, value in (by_view or {}).items():
            check_number(f"C[{name!r}]", value, above=0)
        C = self.C if by_view is None else max(by_view.values(), default=1)
        strengths, options = read_strengths("C", C, SVM_STRENGTHS), kernel_options(self)
        options |= {"by_view": by_view, "D": float(self.D), "epsilon": float(self.epsilon)}
        return _SVM2KMethod("coupled", None, "C", strengths, **options)


@dataclass(kw_only=True)
class _SVM2KMethod(CoupledMethod):
    """Its loss waits for the views' order, as `by_view` may give each its own C."""

    by_view: dict[str, float] | None
    D: float
    epsilon: float

    def solve(self, job: Job) -> Solution:
        if len(names := job.layout.names) != 2:
            other = "MKLClassifier" if len(names) == 1 else "MVMEDClassifier"
            raise ValueError(
                f"SVM-2K needs exactly two views, but got {len(names)} ({listing(names)}). Name "
                f"two in views, or use {other}."
            )
        if self.by_view is not None and set(self.by_view) != set(names):
            raise ValueError(
                f"C names {listing(self.by_view) or 'no view'}, but must name each view "
                f"({listing(names)})."
            )

        def coupling(strength: float) -> Agreement:
            C = self.by_view or dict.fromkeys(names, strength)
            return Agreement((C[names[0]], C[names[1]]), self.D, self.epsilon)

        return CoupledMethod.solve(replace(self, loss=coupling), job)

    def largest_coefficient(self, strengths: list[float]) -> float:
        return max(strengths[-1], self.D)

    def chosen(self, strength: float) -> dict[str, Any]:
        return {"C": self.by_view or strength}
