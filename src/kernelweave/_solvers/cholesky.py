"""Ridge regression by one Cholesky factorisation, where no leave-one-out scores will be needed.

    (K + D) a + b = target,    Σ a = 0

It takes less than half the time of a `NewtonSystem`, which inverts the factor too.
"""

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from kernelweave._arrays import Array
from kernelweave._gram.matrix import Matrix
from kernelweave._solvers.losses import Dual
from kernelweave._solvers.newton_system import NewtonSystem, precision_for
from kernelweave._solvers.pairs import DualIterate, assessed_columns


def solve_by_cholesky(matrix: Matrix, rows: Array, duals: list[Dual]) -> list[DualIterate]:
    """A solution for each of these duals on `rows`, which differ only in their targets; or none, if
    the kernel is not definite enough.
    """
    size = len(rows)
    ridge = duals[0].ridge
    resources = matrix.resources
    resources.memory.require(NewtonSystem.bytes_for(size), "A factorisation")
    system = matrix.block(rows, rows)
    system = system.astype(precision_for(system, ridge), copy=False)
    system[np.diag_indices(size)] += ridge
    try:
        with resources.threaded_blas(size):  # transposed, it is in the order that LAPACK reads
            factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
    except LinAlgError:
        return []

    def solve(right: Array) -> Array:
        return cho_solve(factor, right.astype(system.dtype), check_finite=False).astype(float)

    ones = solve(np.ones(size))
    targets = np.column_stack([dual.target for dual in duals])
    coef = np.zeros((len(matrix), len(duals)))
    residuals = targets
    n_rounds = 2 if system.dtype == np.float32 else 1  # a second round mends the rounding
    for _ in range(n_rounds):
        step = solve(residuals - ridge[:, None] * coef[rows])
        coef[rows] += step - np.outer(ones, step.sum(axis=0) / ones.sum())
        residuals = targets - matrix.dot(coef, rows)
    return assessed_columns(duals, coef[rows], residuals)
