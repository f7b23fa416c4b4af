import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from kernelweave._arrays import Array
from kernelweave._checks import check_number
from kernelweave._estimators.kernel_machine import KernelMachine
from kernelweave._estimators.lazy import lazy_on_dask
from kernelweave._fit.goals import Goal
from kernelweave._gram.gram import Gram
from kernelweave._solvers.losses import OneClass
from kernelweave._solvers.machine import Machine, Task
from kernelweave._solvers.margin_machine import MarginMachine


@dataclass(eq=False, repr=False, kw_only=True)
class MKLOneClass(OutlierMixin, KernelMachine):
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

    weights: Any = "auto"
    nu: float = 0.5

    _centred = False

    def _machine(self, gram: Gram, tasks: list[Task]) -> Machine:
        return MarginMachine(gram, tasks, OneClass, self.tol, self.max_iter)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn where the rows of X lie; y and groups are ignored, as nothing is tuned."""
        check_number("nu", self.nu, above=0, at_most=1)
        with self._fitting(X, None, sample_weight, None) as (training, resources):
            training = training.without_weightless()
            goal = Goal(np.zeros(len(training.weights)), training.weights, None)
            self._search(training, goal, [float(self.nu)], resources)
        self.offset_ = -self.intercept_
        if self.offset_[0] <= self.tol:
            warnings.warn(
                "The rows surround the origin in feature space, so the model cannot tell novel "
                "rows from familiar ones. Use kernels='rbf'.",
                stacklevel=2,
            )
        return self._finish(training)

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
