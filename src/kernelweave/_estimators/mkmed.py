"""Maximum entropy discrimination: on a combined kernel, and with a score for each view."""

from dataclasses import dataclass
from typing import Any

from kernelweave._estimators.base import Estimator
from kernelweave._estimators.mixins import Classifier, partial_fit
from kernelweave._estimators.parameters import MED_STRENGTHS, kernel_options, read_strengths
from kernelweave._fit.kernel_method import CoupledMethod, KernelMethod
from kernelweave._solvers.losses import MED, SharedMargin


@dataclass(eq=False, repr=False, kw_only=True)
class MKMEDClassifier(Classifier, Estimator):
    """Multi-kernel maximum entropy discrimination (Chao and Sun); plain MED on one view.

    With K = Σ β_k K_k and Q = diag(y) K diag(y), each binary task solves

        max  Σ [λ_t + log(1 − λ_t/c)] − ½ λ'Qλ      0 ≤ λ < c,  y'λ = 0

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    weights : "auto", "uniform", numbers, a name such as "simplemkl", or a `Weighting`
    c : "auto", a number above 1, or a list to choose from; larger fits the rows more closely
    scale : "auto", "standard" or None, or a dict of these by view
    normalize : "trace", "sphere" (as in the paper) or None

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    kernels: Any = "auto"
    normalize: str | None = "trace"
    weights: Any = "auto"
    c: Any = "auto"
    per_class_weights: bool = False
    multiclass: str = "auto"
    class_weight: Any = None
    calibrate: bool = True
    tol: float = 1e-3
    max_iter: int | None = None
    warm_start: bool = False

    partial_fit = partial_fit

    def _method(self) -> KernelMethod:
        strengths = read_strengths("c", self.c, MED_STRENGTHS, above=1)
        return KernelMethod("margin", MED, "c", strengths, **kernel_options(self))


@dataclass(eq=False, repr=False, kw_only=True)
class MVMEDClassifier(Classifier, Estimator):
    """Multi-view maximum entropy discrimination (Sun and Chao), for any number of views.

    Each view has its own score, and all must meet one margin at each row. With K_v the mean of
    view v's kernels, Q_v = diag(y) K_v diag(y) and s = Σ_v λ_v, each binary task solves

        max  Σ [s_t + log(1 − s_t/c)] − ½ Σ_v λ_v'Q_v λ_v      λ_v ≥ 0,  y'λ_v = 0

    It predicts from the mean of the views' scores, or with ``view=name`` from one of them.

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    c : "auto", a number above 1, or a list to choose from; larger fits the rows more closely

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    kernels: Any = "auto"
    normalize: str | None = "trace"
    c: Any = "auto"
    multiclass: str = "auto"
    class_weight: Any = None
    calibrate: bool = True
    tol: float = 1e-3
    max_iter: int | None = None
    warm_start: bool = False

    def _method(self) -> KernelMethod:
        strengths = read_strengths("c", self.c, MED_STRENGTHS, above=1)
        return CoupledMethod("coupled", SharedMargin, "c", strengths, **kernel_options(self))
