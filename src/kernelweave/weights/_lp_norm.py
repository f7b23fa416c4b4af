import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import check_choice, check_number
from kernelweave._solvers.machine import relative
from kernelweave._solvers.pairs import step_limit
from kernelweave.weights._base import Problem, Weighting
from kernelweave.weights._lp_steps import GroupLasso, Newton, ReducedGradient, Stepper, dual_norm

_SOLVERS: dict[str, type[Stepper]] = {
    "newton": Newton,
    "simplemkl": ReducedGradient,
    "group_lasso": GroupLasso,
}


class LpNorm(Weighting):
    """The weights of unit ℓp norm that minimise the model's own objective.

    p = 1 is classical multiple kernel learning, and drops most kernels; a larger p spreads the
    weight. The relative duality gap, ½(‖q‖_p* − β'q) with q_k = a'K_k a plus the gap of the
    model at β, ends at `tol` or below.

    Parameters
    ----------
    p : number from 1 to infinity
    solver : "newton", "simplemkl" (reduced gradient) or "group_lasso"; all reach one optimum
    tol : bound on the relative duality gap
    """

    on_sample = False

    def __init__(self, p: float = 1.0, solver: str = "newton", tol: float = 1e-3) -> None:
        self.p = p
        self.solver = solver
        self.tol = tol

    def _check(self, n_units: int) -> None:
        if self.p != np.inf:
            check_number("LpNorm's p", self.p, at_least=1)
        check_choice("solver", self.solver, _SOLVERS)
        check_number("LpNorm's tol", self.tol, above=0)

    def _tolerance(self) -> float:
        return self.tol

    def learn(self, problem: Problem) -> Array:
        count = problem.gram.n_kernels
        if count == 1 or self.p == np.inf:
            return np.ones(count)
        stepper = _SOLVERS[self.solver](problem, self.p, self.tol)
        current = stepper.solve(np.ones(count) if problem.start is None else problem.start)
        # The gap is too flat near zero to press these weights down, and they would look useful.
        idle = current.squares < 1e-4 ** max(self.p - 1, 1) * current.squares.max()
        if self.p > 1 and current.weights[idle].max(initial=0) > 1e-3:
            current = stepper.solve(current.weights * ~idle)
        for _ in range(stepper.most_steps):
            outer = (dual_norm(current.squares, self.p) - current.weights @ current.squares) / 2
            problem._gap = max(outer, 0.0)
            gap = relative(problem._gap + current.gap, current.objective)
            problem._converged = gap <= self.tol
            # Where the model itself will not converge, each further step would take as long.
            hopeless = current._fit.steps >= step_limit(None, len(problem.gram))
            if problem._converged or (hopeless and not current._fit.converged):
                break
            # The model needs to be solved only a little better than the weights are known.
            stepper.tighten(gap / 10)
            better = stepper.step(current) if current.gap < outer / 3 else None
            if better is None and not stepper.tighten(min(stepper.tol, problem._machine.tol) / 10):
                break
            current = better or stepper.solve(current.weights)
        problem._machine.start = current._fit.coef
        return current.weights
