from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from kernelweave._arrays import Array
from kernelweave._checks import check_choice, check_number
from kernelweave._estimators.base import Regressor
from kernelweave._estimators.inputs import read_strengths, read_targets
from kernelweave._estimators.kernel_model import KernelMachine
from kernelweave._gram.gram import Gram
from kernelweave._solvers.losses import EpsilonInsensitive, SquaredError
from kernelweave._solvers.machine import Machine, MarginMachine, Task
from kernelweave._tuning.goals import Regression

_RIDGE_C = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4]
_SVR_C = [0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0]  # in standard deviations of the target


@dataclass(eq=False, repr=False, kw_only=True)
class MKLRegressor(Regressor, KernelMachine):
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

    weights: Any = "auto"
    C: Any = "auto"
    loss: str = "squared_error"
    epsilon: float = 0.1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _machine(self, gram: Gram, tasks: list[Task]) -> Machine:
        tube = partial(EpsilonInsensitive, epsilon=self.epsilon)
        loss = SquaredError if self.loss == "squared_error" else tube
        # tol is in the target's units, as in LIBSVM, but follows a very small or large target.
        spreads = [spread for task in tasks if len(task.target) and (spread := task.target.std())]
        unit = max(
            min([*spreads, 1]), max(np.abs(task.target).max(initial=0) for task in tasks) / 1e6
        )
        return MarginMachine(gram, tasks, loss, self.tol * unit, self.max_iter)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to y, shaped (n_rows,) or (n_rows, n_targets). Tuning keeps groups whole."""
        self._require_y(y)
        check_choice("loss", self.loss, ("squared_error", "epsilon_insensitive"))
        check_number("epsilon", self.epsilon, at_least=0)
        with self._resources(verbose=True) as resources:
            training = self._read_training(X, y, sample_weight, groups, resources)
            training = replace(training, y=read_targets(training.y, len(training.sample)))
            training = training.without_weightless()
            targets = training.y.reshape(len(training.y), -1)
            goal = Regression(targets, training.weights, training.groups)
            automatic = _RIDGE_C
            if self.loss == "epsilon_insensitive":
                automatic = [float(goal.spreads().mean() or 1) * factor for factor in _SVR_C]
            outcome = self._search(
                training, goal, read_strengths("C", self.C, automatic), resources
            )
        self.C_, self._flat = outcome.strength, training.y.ndim == 1
        return self._finish(training)

    def predict(self, X: Any, view: str | None = None) -> Array:
        """Predictions, shaped as y was; with `view`, from that view alone."""
        scores = self._scores(X, view)
        return scores[:, 0] if self._flat else scores
