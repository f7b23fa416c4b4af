"""Ridge regression by one Cholesky factorisation, where no leave-one-out scores will be needed.

    (K + D) a + b = target,    Σ a = 0

It takes less than half the time of a `NewtonSystem`, which inverts the factor too.
"""

import numpy as np
from scipy.linalg import cho_solve

from kernelweave._arrays import Array
from kernelweave._gram.matrix import Matrix
from kernelweave._solvers.losses import Dual
from kernelweave._solvers.newton_system import NewtonSystem
from kernelweave._solvers.pairs import Point, assess


def solve_by_cholesky(matrix: Matrix, rows: Array, duals: list[Dual]) -> list[Point]:
    """A point for each of these duals on `rows`, which differ only in their targets; or none, if
    the kernel is not definite enough.
    """
    size, ridge, resources = len(rows), duals[0].ridge, matrix.resources
    resources.memory.require(NewtonSystem.bytes_for(size), "A factorisation")
    system = matrix.block(rows, rows).astype(np.float64, copy=False)
    system[np.diag_indices(size)] += ridge
    try:
        with resources.threaded_blas(size):
            factor = np.linalg.cholesky(system.T)  # in the order that LAPACK reads
    except np.linalg.LinAlgError:
        return []
    targets = np.column_stack([*(dual.target for dual in duals), np.ones(size)])
    solved = cho_solve((factor.T, False), targets, check_finite=False).T
    coef, ones = solved[:-1], solved[-1]
    coef -= np.outer(coef.sum(axis=1) / ones.sum(), ones)
    points = list(map(Point, coef, targets.T[:-1] - coef @ system + coef * ridge))
    for dual, point in zip(duals, points, strict=True):
        assess(dual, point)
    return points
