"""What a weighting is, what it is handed, and what it returns."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array
from kernelweave._gram.gram import Gram
from kernelweave._kernels.formulas import Linear
from kernelweave._solvers.cox import CoxMachine
from kernelweave._solvers.losses import SquaredHinge
from kernelweave._solvers.machine import Machine, MarginMachine
from kernelweave._solvers.pairs import step_limit


class Optimum:
    """The model that is best at fixed kernel weights.

    Attributes
    ----------
    weights : (n_kernels,)
    coef : (n_rows, n_tasks), the dual coefficients a
    objective : J(weights), the dual value summed over tasks, which is convex in the weights
    gap : by how much the true J can exceed `objective`
    converged : whether the solver met its tolerance
    stalled : whether it gave up after as many steps as any solvable problem takes
    """

    def __init__(
        self, machine: Machine, weights: Array, strength: float, start: Array | None, tol: float
    ) -> None:
        assert isinstance(machine, MarginMachine)
        machine.gram.keep()
        self.weights, self._machine, self._strength = np.array(weights, float), machine, strength
        self._fit = fit = machine.fit(self.weights[None], strength, start, tol)
        self.coef, self.objective, self.gap = fit.coef, fit.objective, max(fit.gap, 0.0)
        self.converged = fit.converged
        self.stalled = not fit.converged and fit.steps >= step_limit(None, len(machine.gram))

    @cached_property
    def squares(self) -> Array:
        """a'K_k a for each kernel, summed over tasks. The gradient of J is −½ of this."""
        return np.maximum(self._machine.gram.quadratic(self.coef), 0)

    def curvature(self, kernels: Array) -> Array | None:
        """The Hessian of J among these kernels; None if there are too many rows for one."""
        return self._machine.hessian(self._fit, self._strength, kernels)


@dataclass
class Problem:
    """What a weighting may use to choose its weights. The built-in ones use nothing else.

    Attributes
    ----------
    targets : (n_rows, n_outputs) one-hot classes or standardised targets; None without labels
    classes : (n_rows,) class codes, or None
    row_weights : (n_rows,)
    groups : (n_rows,) integer codes, or None
    start : the weights chosen for a neighbouring c, or None
    held_out_score : function of the weights; higher is better
    folds : function that gives each fold's held-out rows, and a `gram`, on all the rows, of the
        kernels in `uses_labels` as learned without that fold's labels
    n_training_rows : of the final fit, of which these rows may be a sample
    """

    targets: Array | None
    classes: Array | None
    row_weights: Array
    groups: Array | None
    start: Array | None
    held_out_score: Callable[[Array], float]
    folds: Callable[[], list[tuple[Array, Gram]]]
    n_training_rows: int
    _machine: Machine
    _strength: float
    _coef: Array | None

    @property
    def gram(self) -> Gram:
        """The kernel matrices. docs/architecture.md lists its public methods."""
        return self._machine.gram

    @property
    def tol(self) -> float:
        """The estimator's tolerance."""
        return self._machine.tol

    @property
    def kernel_names(self) -> list[str]:
        return self.gram.kernels.names

    @property
    def view_shares(self) -> Array:
        """(n_kernels, n_views): the views that each kernel belongs to, in parts that sum to 1."""
        kernels = self.gram.kernels
        return kernels.view_shares(1 + max(channel.view for channel in kernels.channels))

    @property
    def present(self) -> Array:
        """A mask, with a row for each base kernel, of the training rows that have its view."""
        return self.gram.sample.present[self.gram.kernels.sources]

    @property
    def widths(self) -> Array:
        """The number of columns that each base kernel compares; infinity if it is precomputed."""
        kernels = self.gram.kernels
        means = [kernels.channels[member.channel].column_means for member in kernels.members]
        return np.array([np.inf if one is None else len(one) for one in means])

    @property
    def units(self) -> Array:
        """(n_units, n_kernels): each kernel alone, but a view's automatic ones in equal parts."""
        return self.gram.kernels.units()

    @property
    def factors(self) -> list[list[int]]:
        """The base kernels that each kernel is the product of. A base kernel lists itself."""
        return self.gram.kernels.parts

    @property
    def cost_groups(self) -> list[list[int]]:
        """Base kernels that share their distances, and so cost together about what one does."""
        return [group.members for group in self.gram.kernels.groups]

    @property
    def uses_labels(self) -> Array:
        """A mask of the kernels whose transforms saw the labels, which only `folds` can judge."""
        return self.gram.uses_labels

    @property
    def is_linear(self) -> Array:
        """A mask of the linear kernels."""
        kernels = self.gram.kernels
        bases = [isinstance(member.formula, Linear) for member in kernels.members]
        return np.array(bases + [False] * len(kernels.products))

    @property
    def varying(self) -> Array:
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
        optimum = Optimum(self._machine, weights, self._strength, self._coef, tol)
        self._coef = optimum.coef
        return optimum

    def solve_svm(self, weights: Array, C: float) -> Optimum:
        """As `solve`, for an SVM with the squared hinge in place of the estimator's own loss."""
        model = self._machine
        machine = MarginMachine(model.gram, model.tasks, SquaredHinge, model.tol, model.limit)
        return Optimum(machine, weights, C, None, np.inf)

    def working_response(self, variances: Array) -> tuple[Array, Array]:
        """For survival: the targets and row weights of the least squares problem that matches the
        loss at its optimum, when the scores have the covariance Σ variances[k] K_k.
        """
        machine = self._machine
        assert isinstance(machine, CoxMachine)
        fit = machine.fit(variances[None], 1.0, self._coef)
        self._coef = fit.coef
        return machine.working_response(fit)

    def reserve(self, n_bytes: int) -> object:
        """Count this much against `max_memory`, for as long as the result lives."""
        return self.gram.resources.memory.reserve(n_bytes, "Learning weights")

    def threaded_blas(self) -> AbstractContextManager[None]:
        """A context in which BLAS has the estimator's threads. Elsewhere it has one."""
        return self.gram.resources.threaded_blas(len(self.gram))


@dataclass
class LearnedWeights:
    """What `learn` may return in place of the weights alone.

    Attributes
    ----------
    weights : (n_kernels,)
    gap : how far J at these weights is above its optimum; it is added to the duality gap
    converged : False makes the estimator warn
    coef : the model's coefficients at these weights, from which its fit will start; optional
    strength : the c or C that suits them, of which the nearest candidate is taken; optional
    """

    weights: Array
    gap: float = 0.0
    converged: bool = True
    coef: Array | None = None
    strength: float | None = None


class Weighting(BaseEstimator):
    """The base of all weightings. A subclass implements `learn`; all else is optional."""

    # Whether `learn` calls `solve` or `held_out_score`, and so must run again for each c.
    uses_model: ClassVar[bool] = True
    # Whether a sample of a few thousand distinct rows may stand in for a larger training set.
    on_sample: ClassVar[bool] = True
    # "targets" or "classes", if the weighting must be refused without them.
    required_labels: ClassVar[str | None] = None
    # Whether `choose_products` is called in place of `learn`.
    adds_products: ClassVar[bool] = False

    def learn(self, problem: Problem) -> Array | LearnedWeights:
        """One non-negative weight for each kernel."""
        raise NotImplementedError

    def choose_products(self, problem: Problem) -> tuple[list[list[int]], "Weighting"]:
        """Products of base kernels to add, and the weighting that takes over with them."""
        raise NotImplementedError

    def check_parameters(self, n_units: int) -> None:
        """Refuse bad parameters, given a lower bound on the number of weights to choose."""

    def tightest_tol(self) -> float:
        """The least `tol` that `learn` will pass to `solve`, which decides the precision."""
        return np.inf


def summing_to_one(weights: Array) -> Array:
    """Rescaled so that c keeps its meaning; uniform if no kernel earned any weight."""
    total = weights.sum()
    return weights / total if total > 0 else np.full(len(weights), 1 / len(weights))
