from dataclasses import dataclass, replace
from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from kernelweave._checks import check_choice, check_number
from kernelweave._estimators.base import Regressor
from kernelweave._estimators.incremental import IncrementalMachine, takes_batches
from kernelweave._estimators.inputs import Training, read_strengths, read_targets
from kernelweave._fit.goals import Regression
from kernelweave._gram.gram import Gram
from kernelweave._solvers.losses import EpsilonInsensitive, Loss, SquaredError
from kernelweave._solvers.machine import Machine, Task, target_unit
from kernelweave._solvers.margin_machine import MarginMachine

_RIDGE_C = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4]
_SVR_C = [0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0]  # in standard deviations of the target


@dataclass(eq=False, repr=False, kw_only=True)
class MKLRegressor(Regressor, IncrementalMachine):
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

    def _loss(self, strength: float) -> Loss:
        if self.loss == "squared_error":
            return SquaredError(strength)
        return EpsilonInsensitive(strength, self.epsilon)

    def _machine(self, gram: Gram, tasks: list[Task]) -> Machine:
        return MarginMachine(gram, tasks, self._loss, self.tol * target_unit(tasks), self.max_iter)

    def _check_loss(self) -> None:
        check_choice("loss", self.loss, ("squared_error", "epsilon_insensitive"))
        check_number("epsilon", self.epsilon, at_least=0)

    def _with_targets(self, training: Training) -> tuple[Training, Regression, list[float]]:
        """The rows of nonzero weight, their goal, and the values of C to try."""
        training = replace(training, y=read_targets(training.y, len(training.sample)))
        training = training.without_weightless()
        goal = Regression(
            training.y.reshape(len(training.y), -1), training.weights, training.groups
        )
        automatic = _RIDGE_C
        if self.loss == "epsilon_insensitive":
            automatic = [float(goal.spreads().mean() or 1) * factor for factor in _SVR_C]
        return training, goal, read_strengths("C", self.C, automatic)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to y, shaped (n_rows,) or (n_rows, n_targets). Tuning keeps groups whole."""
        self._require_y(y)
        self._check_loss()
        with self._fitting(X, y, sample_weight, groups) as (training, resources):
            training, goal, strengths = self._with_targets(training)
            outcome = self._search(training, goal, strengths, resources)
        self.C_, self._flat = outcome.strength, training.y.ndim == 1
        return self._finish(training)

    @available_if(takes_batches)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows, which should come in random order.

        The model has `rank` landmarks. It goes on from a low-rank `fit`, and after `load`.
        """
        self._check_loss()
        with self._resources(verbose=True) as resources:
            training = self._read_batch(X, y, sample_weight, resources)
            training, goal, strengths = self._with_targets(training)
            if self._goes_on() and (count := goal.values.shape[1]) != len(self.intercept_):
                raise ValueError(
                    f"y has {count} targets, but the model has {len(self.intercept_)}."
                )
            stream = self._learn_batch(training, goal, strengths, resources)
        self.C_, self._flat = stream.strength, training.y.ndim == 1
        return self
