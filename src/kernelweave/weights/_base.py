"""What a weighting is, and what it is handed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array
from kernelweave._gram.gram import Gram
from kernelweave._solvers.machine import Fit, Task
from kernelweave._solvers.margin_machine import MarginMachine


@dataclass
class Optimum:
    """The model that is best at fixed kernel weights."""

    weights: Array
    _fit: Fit
    _machine: MarginMachine
    _strength: float

    @property
    def objective(self) -> float:
        """J(weights): the dual value, summed over tasks. It is convex in the weights."""
        return self._fit.objective

    @property
    def gap(self) -> float:
        """By how much the true J can exceed `objective`."""
        return max(self._fit.gap, 0.0)

    @cached_property
    def squares(self) -> Array:
        """a'K_k a for each kernel, summed over tasks. The gradient of J is −½ of this."""
        return np.maximum(self._machine.gram.quadratic(self._fit.coef), 0)

    def curvature(self, kernels: Array) -> Array | None:
        """The Hessian of J among these kernels; None if there are too many rows for one."""
        return self._machine.hessian(self._fit, self._strength, kernels)


@dataclass
class Problem:
    """What a weighting may use to choose its weights.

    Attributes
    ----------
    targets : (n_rows, n_outputs) one-hot classes or standardised targets; None without labels
    classes : (n_rows,) class codes, or None
    row_weights : (n_rows,)
    groups : (n_rows,) integer codes, or None
    start : the weights chosen for a neighbouring c, or None
    held_out_score : function of the weights; higher is better
    """

    targets: Array | None
    classes: Array | None
    row_weights: Array
    groups: Array | None
    start: Array | None
    held_out_score: Callable[[Array], float]
    _machine: MarginMachine
    _strength: float
    _training_rows: int = 0  # of the final fit, of which these rows may be a sample
    # A weighting that optimises J says here how far from its optimum it stopped.
    _gap: float = 0.0
    _converged: bool = True

    @property
    def gram(self) -> Gram:
        """The kernels: `n_kernels`, `inner(matrix)` and `quadratic(coef)`."""
        return self._machine.gram

    @property
    def _tasks(self) -> list[Task]:
        return self._machine.tasks

    def _varying(self) -> Array:
        """A mask of the kernels that tell any two rows apart; all of them, if none does."""
        gram, kernels = self.gram, self.gram.kernels
        if kernels.centred:
            varying = np.array([kernels.factors[part].all() for part in kernels.parts])
        else:
            sums = gram.times(np.random.default_rng(0).uniform(1, 2, (len(gram), 1)))[:, :, 0]
            rounding = 30 * np.finfo(gram.dtype).eps * np.abs(sums).max(axis=1)
            varying = np.ptp(sums, axis=1) > rounding
        return varying | (not varying.any())

    def solve(self, weights: Array, tol: float = np.inf) -> Optimum:
        """Fit the model at these weights, to the estimator's tolerance or to `tol` if tighter."""
        self.gram.keep()
        weights = np.array(weights, np.float64)
        fit = self._machine.fit(weights[None], self._strength, min(tol, self._machine.tol))
        return Optimum(weights, fit, self._machine, self._strength)


class Weighting(BaseEstimator):
    """The base of all weightings. A subclass implements `learn`, and may change two flags."""

    # Whether `learn` calls `solve` or `held_out_score`, and so must run again for each c.
    uses_model: ClassVar[bool] = True
    # Whether a sample of a few thousand distinct rows may stand in for a larger training set.
    on_sample: ClassVar[bool] = True
    _needs: ClassVar[str | None] = None  # "targets" or "classes"
    _adds_products: ClassVar[bool] = False

    def learn(self, problem: Problem) -> Array:
        """One non-negative weight for each kernel."""
        raise NotImplementedError

    def _products(self, problem: Problem) -> tuple[list[list[int]], "Weighting"]:
        """Products of base kernels to add, and the weighting that takes over with them."""
        raise NotImplementedError

    def _check(self, n_units: int) -> None:
        """Refuse bad parameters, given a lower bound on the number of weights to choose."""

    def _tolerance(self) -> float:
        """The tightest tolerance that `learn` will ask for, which decides the precision."""
        return np.inf


def summing_to_one(weights: Array) -> Array:
    """Rescaled so that c keeps its meaning; uniform if no kernel earned any weight."""
    total = weights.sum()
    return weights / total if total > 0 else np.full(len(weights), 1 / len(weights))
