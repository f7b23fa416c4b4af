"""Scores that are sums of Gaussians, each with a training row as centre and its own width."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelweave._checks import check_number
from kernelweave._estimators.base import Estimator
from kernelweave._estimators.mixins import Classifier, Regressor
from kernelweave._estimators.parameters import read_strengths
from kernelweave._fit.emkl.search import EMKLMethod


def _emkl_method(self: Any) -> EMKLMethod:
    deltas = list(self.delta) if np.ndim(self.delta) else [self.delta]
    for delta in deltas or [self.delta]:
        check_number("delta", delta, at_least=0)
    rho = None
    if not (isinstance(self.rho, str) and self.rho == "auto"):
        check_number("rho", self.rho, at_least=0)
        rho = float(self.rho)
    alphas, deltas = read_strengths("alpha", self.alpha, []), sorted(set(map(float, deltas)))
    return EMKLMethod(
        self.bandwidth, type(self).bandwidth, alphas or None, deltas, rho, self.weights
    )


@dataclass(eq=False, repr=False, kw_only=True)
class EMKLClassifier(Classifier, Estimator):
    """Least squares on a Gaussian kernel for each training row (Niu and Duan, 2019).

    With S[j, i] = exp(−‖x_j − x_i‖² / t_i²), averaged over views, and y = ±1 for each class
    against the rest, the coefficients are (S'S + alpha K)⁻¹ S'y. K is (S + S')/2 + rho I, drawn
    towards the rows' distances as strongly as delta says.

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    weights : the views' shares in S: "uniform" as in the paper, a number for each view, or "auto"
        or any other weighting, which learns them on one RBF kernel for each view
    bandwidth : the widths t, in the units of the scaled view. "neighbor", the default, is the
        distance to the 7th nearest distinct row; "auto" is the multiple of it that leave-one-out
        prefers; "mean" and "median" are over a row's distances, and "global" is the mean of all.
        Also a number, an array with a width for each training row, or a dict of these by view.
    alpha : "auto", a positive number, or a list to choose from; the paper's γ
    delta : a number of at least 0, or a list to choose from; 0 skips the LogDet step
    rho : "auto", the least that lifts the eigenvalues of K to 0.01, or a number

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    weights: Any = "uniform"
    bandwidth: Any = "neighbor"
    alpha: Any = "auto"
    delta: Any = 0.0
    rho: Any = "auto"
    class_weight: Any = None
    calibrate: bool = True

    _method = _emkl_method


@dataclass(eq=False, repr=False, kw_only=True)
class EMKLRegressor(Regressor, Estimator):
    """Least squares on a Gaussian kernel for each training row, for one target or several.

    The model and its parameters are those of `EMKLClassifier`, fitted to the targets less their
    means, which become `intercept_`. All targets share the settings and one factorisation.
    `bandwidth` is "auto" by default, as smooth targets need wider kernels than classes do.
    """

    weights: Any = "uniform"
    bandwidth: Any = "auto"
    calibrate: bool = True
    alpha: Any = "auto"
    delta: Any = 0.0
    rho: Any = "auto"

    _method = _emkl_method
