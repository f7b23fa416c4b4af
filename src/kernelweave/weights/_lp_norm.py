"""The weights of unit ℓp norm that minimise J, and three ways to step towards them."""

from abc import ABC, abstractmethod

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import check_choice, check_number
from kernelweave._runtime import compiled
from kernelweave._solvers.base import relative
from kernelweave._solvers.losses import Dual
from kernelweave.weights._base import LearnedWeights, Optimum, Problem, Weighting

# For p > 1 a weight of exactly zero could never grow again.
_LEAST_POWER = 1e-14
_SHORTLIST = 40
_STEPS_ON_SHORTLIST = 5


class LpNorm(Weighting):
    """The weights of unit ℓp norm that minimise the model's own objective.

    With J(β) the dual optimum at the weights β, it solves::

        min  J(β)      β ≥ 0,  ‖β‖_p = 1

    Its names are "lpnorm" and "l1" for the defaults, "l2" for ``p=2``, and "simplemkl" and
    "group_lasso" for those solvers. It does not apply to survival.

    Parameters
    ----------
    p : float, default=1.0
        The norm, from 1 to infinity. At 1 this is classical multiple kernel learning, which drops
        most kernels. A larger p spreads the weight.
    solver : {"newton", "simplemkl", "group_lasso"}, default="newton"
        How the weights are stepped: by Newton's method, by the reduced gradient, or by the group
        lasso's closed-form update. All reach the same optimum.
    tol : float, default=1e-3
        The bound on the relative duality gap. The gap is ``½(‖q‖_p* − β'q)``, with q_k = a'K_k a
        and p* the dual norm, plus the gap of the model at β.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKLClassifier(views, kernels="rbf", C=1, weights=kw.weights.LpNorm(p=2))
    >>> round(float(sum(model.fit(X, y).weights_ ** 2)), 3)
    1.0
    """

    on_sample = False

    def __init__(self, p: float = 1.0, solver: str = "newton", tol: float = 1e-3) -> None:
        self.p = p
        self.solver = solver
        self.tol = tol

    @property
    def _phrase(self) -> str:
        return f"learned with the model under an ℓp norm with p = {self.p:g} (Kloft et al., 2011)"

    def check_parameters(self, n_units: int) -> None:
        if self.p != np.inf:
            check_number("LpNorm's p", self.p, at_least=1)
        check_choice("solver", self.solver, _SOLVERS)
        check_number("LpNorm's tol", self.tol, above=0)

    def tightest_tol(self) -> float:
        return self.tol

    def learn(self, problem: Problem) -> LearnedWeights:
        """Choose the weights of the kernels.

        Parameters
        ----------
        problem : Problem
            The kernels, the labels and the model to choose them for.

        Returns
        -------
        learned : LearnedWeights
            The weights, with their duality gap and the model's coefficients.
        """
        count = problem.gram.n_kernels
        if count == 1 or self.p == np.inf:
            return LearnedWeights(np.ones(count))
        stepper = _SOLVERS[self.solver](problem, self.p, self.tol)
        current = stepper.solve(np.ones(count) if problem.start is None else problem.start)
        # The gap barely depends on the weights of idle kernels, so the steps would leave them
        # large enough to look useful. They are set to zero first.
        idle = current.squares < 1e-4 ** max(self.p - 1, 1) * current.squares.max()
        if self.p > 1 and current.weights[idle].max(initial=0) > 1e-3:
            current = stepper.solve(np.where(idle, 0, current.weights))
        for _ in range(stepper.most_steps):
            outer = (dual_norm(current.squares, self.p) - current.weights @ current.squares) / 2
            gap = relative(max(outer, 0.0) + current.gap, current.objective)
            # Where the model itself will not converge, each further step would take as long.
            if gap <= self.tol or current.stalled:
                break
            # The model needs to be solved only a little better than the weights are known.
            stepper.tighten(gap / 10)
            better = stepper.step(current) if current.gap < outer / 3 else None
            if better is None and not stepper.tighten(min(stepper.tol, problem.tol) / 10):
                break
            current = stepper.solve(current.weights) if better is None else better
        return LearnedWeights(current.weights, max(outer, 0.0), gap <= self.tol, current.coef)


def norm(values: Array, p: float) -> float:
    """The ℓp norm of non-negative values, which does not overflow for a large p."""
    top = values.max()
    if not top > 0:
        return 0.0
    return float(top * ((values / top) ** p).sum() ** (1 / p))


def dual_norm(values: Array, p: float) -> float:
    """The norm that is dual to the ℓp norm."""
    return float(values.max()) if p == 1 else norm(values, p / (p - 1))


class Stepper(ABC):
    """A way to improve the weights. `goal` is the gap to reach, and `tol` the model's own."""

    most_steps = 5000

    def __init__(self, problem: Problem, p: float, goal: float) -> None:
        self.problem = problem
        self.p = p
        self.goal = goal
        self.tol = np.inf
        self._tightest = 1e-6 if problem.gram.dtype == np.float32 else 1e-12

    def tighten(self, tol: float) -> bool:
        """Solve the model to this tolerance from now on; False if it cannot get tighter."""
        before = self.tol
        self.tol = min(self.tol, max(tol, self._tightest))
        return self.tol < before

    def solve(self, weights: Array) -> Optimum:
        """The model at these weights, rescaled to unit norm."""
        weights = weights / norm(weights, self.p)
        if self.p > 1:
            weights = np.maximum(weights, _LEAST_POWER ** (1 / min(self.p, 2)))
        return self.problem.solve(weights / norm(weights, self.p), self.tol)

    @abstractmethod
    def step(self, current: Optimum) -> Optimum | None:
        """The next point, or None if none is found at the present tolerance."""


class GroupLasso(Stepper):
    """β_k ∝ (β_k² q_k)^(1/(p+1)), the best weights for the present model (Xu et al. 2010)."""

    most_steps = 50000

    def step(self, current: Optimum) -> Optimum | None:
        squares = current.squares
        weights = (current.weights**2 * squares) ** (1 / (self.p + 1))
        if not weights.any():
            weights = squares
        if self.p == 1:  # the update alone neither reaches zero nor leaves it
            least = min(3 * self.goal, 1e-3) * weights.max()
            is_inactive = squares < (1 - self.goal) * (current.weights @ squares)
            weights[(weights < least) & is_inactive] = 0
            steepest = squares.argmax()
            if weights[steepest] == 0:
                weights[steepest] = 2 * least
        return self.solve(weights)


class ReducedGradient(Stepper):
    """SimpleMKL (Rakotomamonjy et al. 2008), on the simplex of θ = β^p, where J is convex too."""

    _length = np.inf

    def step(self, current: Optimum) -> Optimum | None:
        powers = current.weights**self.p
        slopes = self._slopes(current)
        pivot = powers.argmax()
        direction = slopes[pivot] - slopes
        if self.p > 1:  # towards θ = 0 the slope grows without bound, so steps there shrink with θ
            direction *= powers
        else:
            direction[(powers == 0) & (direction < 0)] = 0
        start = current
        while True:  # as SimpleMKL does, follow the direction past each weight that reaches zero
            direction[pivot] -= direction.sum()
            falling = np.flatnonzero(direction < 0)
            if not len(falling) or self._slopes(current) @ direction >= 0:
                return None if current is start else current
            powers = current.weights**self.p
            limits = -powers[falling] / direction[falling]
            if self.p > 1:  # no weight may reach zero
                limits *= 0.9
            length = min(limits.min(), 4 * self._length)
            trial = self._along(powers, direction, length)
            if length < limits.min() or self.p > 1 or self._slopes(trial) @ direction > 0:
                break
            direction[(trial.weights == 0) & (direction < 0)] = 0
            current = trial
            if trial.weights[pivot] == 0:
                pivot = trial.weights.argmax()
        return self._line_search(current, direction, length, trial)

    def _slopes(self, point: Optimum) -> Array:
        """The gradient of J in θ."""
        return -point.squares * point.weights ** (1 - self.p) / (2 * self.p)

    def _along(self, powers: Array, direction: Array, length: float) -> Optimum:
        moved = powers + length * direction
        return self.solve(np.where(moved > 1e-12 * powers, moved, 0) ** (1 / self.p))

    def _line_search(self, start: Optimum, direction: Array, high: float, end: Optimum) -> Optimum:
        """Find where the slope along the direction nearly vanishes, by the secant method."""
        powers = start.weights**self.p
        low = 0.0
        self._length = high
        first = self._slopes(start) @ direction
        below = first
        above = self._slopes(end) @ direction
        if not above > 0:  # J falls all the way
            return end
        for _ in range(20):
            self._length = low + (high - low) * np.clip(below / (below - above), 0.05, 0.95)
            end = self._along(powers, direction, self._length)
            slope = self._slopes(end) @ direction
            if abs(slope) < -0.3 * first:
                break
            if slope < 0:
                low = self._length
                below = slope
            else:
                high = self._length
                above = slope
        return end


class Newton(GroupLasso):
    """Damped Newton steps within the constraint; group-lasso steps where rows are too many."""

    most_steps = 2000
    _damping = 0.1
    _has_curvature = True

    def step(self, current: Optimum) -> Optimum | None:
        weights = current.weights
        squares = current.squares
        listed = weights > 0
        listed[np.argsort(-squares)[:_SHORTLIST]] = True
        if listed.mean() > 1 / 3:
            return self._step(current, squares)
        # Most kernels stay at zero, so several steps are taken between passes over them all.
        enough = max((squares.max() - weights @ squares) / 10, self.goal * abs(current.objective))
        best = None
        squares = np.where(listed, squares, 0)
        for _ in range(_STEPS_ON_SHORTLIST):
            better = self._step(current if best is None else best, squares)
            if better is None:
                break
            best = better
            if best.stalled or not self._has_curvature:
                break
            products = self.problem.gram.times(best.coef, np.flatnonzero(listed))
            squares[listed] = np.maximum((products * best.coef).sum(axis=(1, 2)), 0)
            if squares.max() - best.weights @ squares <= max(enough, 6 * best.gap):
                break
        return best

    def _step(self, current: Optimum, squares: Array) -> Optimum | None:
        """One step, among the kernels that have weight or whose `squares` ask for some."""
        weights = current.weights
        p = self.p
        level = weights @ squares / 2  # the constraint's multiplier
        active = np.flatnonzero((weights > 0) | (squares > 2 * level))
        curvature = current.curvature(active) if level else None
        self._has_curvature = curvature is not None
        if curvature is None:
            return super().step(current)
        # In z = β^(p−1) d, staying on the constraint is Σ z = 0, as the pair steps need.
        normal = weights[active] ** (p - 1)
        hessian = curvature / normal / normal[:, None]
        gains = squares[active] / (2 * normal)
        room = weights[active] * normal
        constraint_curvature = 0.0
        if p > 1:
            room *= 0.99  # no weight may reach zero
            constraint_curvature = level * (p - 1) / weights[active] ** p
        for _ in range(12):
            model = hessian.copy()
            ridge = constraint_curvature * (1 + self._damping) + self._damping * level
            model[np.diag_indices_from(model)] += ridge
            z = _quadratic_step(model / level, gains / level, room, self.goal / 100)
            moved = weights.copy()
            moved[active] += z / normal
            if p == 1:
                moved[active[z <= -room]] = 0
            trial = self.solve(moved)
            promised = gains @ z - z @ model @ z / 2
            gained = current.objective - trial.objective
            if gained > 0.1 * promised - 1e-14 * abs(current.objective):
                if gained > 0.6 * promised:
                    self._damping *= 0.2
                return trial
            if promised < current.gap / 10:  # too small to tell from the model's own error
                return None
            self._damping = max(8 * self._damping, 1e-2)
        return None


def _quadratic_step(hessian: Array, gains: Array, room: Array, tol: float) -> Array:
    """Minimise ½ z'Hz − gains'z with Σ z = 0 and z ≥ −room."""
    z = np.zeros(len(gains))
    terms = Dual.of(gains, -room, np.inf).terms
    limit = 2 * 10**7 // (len(z) + 100)
    compiled.pairs.pair_steps(
        hessian, terms, epsilon=0.0, a=z, residual=gains, tol=tol, limit=limit
    )
    return z


_SOLVERS: dict[str, type[Stepper]] = {
    "newton": Newton,
    "simplemkl": ReducedGradient,
    "group_lasso": GroupLasso,
}
