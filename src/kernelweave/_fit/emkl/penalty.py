"""EMKL's inner product K, which makes a'Ka the squared norm of the function Σ a_i k_i.

K₀ = (S + S')/2 + ρI
K  = argmin over K ≻ 0 of  tr(K K₀⁻¹) − logdet(K K₀⁻¹) + δ Σ_ij (K_ii + K_jj − 2K_ij − d_ij)²
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from kernelweave._arrays import Array
from kernelweave._model import row_expansion
from kernelweave._model.row_expansion import PlacedBasis, RowBasis, gammas_of, kernel_values
from kernelweave._runtime.resources import Resources

_LEAST_EIGENVALUE = 0.01
_TOLERANCE = 1e-9
_STALLED_TOLERANCE = 1e-6
_MOST_STEPS = 100
_MOST_HALVINGS = 20


@dataclass
class Penalty:
    """K, and how the LogDet step that led to it ended."""

    matrix: Array
    steps: int = 0
    converged: bool = True


def inner_product(basis: RowBasis, rho: float, delta: float, resources: Resources) -> Array:
    """The K of a fitted model, which does not keep a matrix so large."""
    with resources:
        device = resources.device
        values = PlacedBasis(basis, device).values(basis.centres, np.arange(len(basis)), resources)
        start, _ = symmetrised(device.get(values), rho)
        distances = wanted_distances(basis) if delta else np.empty(0)
        return logdet_step(start, distances, delta, resources.check).matrix


def symmetrised(values: Array, rho: float | None) -> tuple[Array, float]:
    """K₀ and ρ. Without a given ρ, the least that lifts every eigenvalue to 0.01."""
    matrix = values + values.T
    matrix /= 2
    least = float(np.linalg.eigvalsh(matrix)[0])
    if rho is None:
        rho = max(0.0, _LEAST_EIGENVALUE - least)
    elif least + rho <= 1e-13 * len(matrix):
        raise ValueError(
            f"rho={rho:g} leaves (S + S')/2 + rho I without a positive least eigenvalue: it is "
            f"{least + rho:.3g}. Use rho='auto', or {_LEAST_EIGENVALUE - least:.3g} or more."
        )
    matrix[np.diag_indices_from(matrix)] += rho
    return matrix, rho


def wanted_distances(basis: RowBasis) -> Array:
    """d: the centres' squared distances under each view's kernel, as wide as their mean distance.

    Views count by their shares, and a pair that lacks a view takes that view's mean.
    """
    distances = np.zeros((len(basis), len(basis)))
    for view, (kernel, operand) in enumerate(zip(basis.view_kernels, basis.operands, strict=True)):
        present = basis.centres.present[view]
        if present.any():
            measure = kernel._measure
            pairs = present[:, None] & present
            width = row_expansion.distances(measure, operand, operand).mean(where=pairs) or 1.0
            gamma = gammas_of(kernel, np.array(width))
            tile = measure.pairs(operand, operand)
            similar = kernel_values(kernel, tile, operand.diag[:, None], operand.diag, gamma)
            similar[~pairs] = similar.mean(where=pairs)
            distances += 2 * basis.view_shares[view] * (1 - similar)
    np.fill_diagonal(distances, 0)
    return distances


def logdet_step(
    start: Array, distances: Array, delta: float, check: Callable[[], None] = lambda: None
) -> Penalty:
    """K from K₀, by Newton's method on a dual with one variable for each row.

    `check` is called between costly steps, and may raise to end them.
    """
    if delta == 0 or len(start) < 2:
        return Penalty(start)
    dual = _Dual(start, distances, delta, check)
    point = dual.at(np.zeros(len(start)))
    steps = 0
    while point.error > _TOLERANCE and steps < _MOST_STEPS:
        better = dual.step(point)
        if better is None:
            break
        point = better
        steps += 1
    return Penalty(dual.primal(point), steps, point.error <= _STALLED_TOLERANCE)


@dataclass
class _Iterate:
    """The dual at multipliers `u`, where the best centred K is vectors Diag(values) vectors'."""

    u: Array
    vectors: Array
    values: Array
    roots: Array
    residual: Array
    error: float


class _Dual:
    """The dual of the LogDet step.

    Distances depend only on G = V'KV, where V spans the vectors that sum to 0. Their squared error
    is 4‖G − T‖², with T = −½V'dV, plus a term in diag(V(G − T)V'). Giving that diagonal a
    multiplier u leaves a problem that one eigendecomposition solves.
    """

    def __init__(
        self, start: Array, distances: Array, delta: float, check: Callable[[], None]
    ) -> None:
        self._start = start
        self._kappa = 8 * delta
        self._check = check
        contrasts = linalg.helmert(len(start)).T
        self._contrasts = contrasts
        target = contrasts.T @ distances @ contrasts / -2
        self._diagonal = np.vecdot(contrasts @ target, contrasts)
        self._fixed = self._kappa * target - np.linalg.inv(contrasts.T @ start @ contrasts)
        self._compliance = 1 / (4 * delta * len(start))

    def _slack(self, u: Array) -> Array:
        return self._compliance * (u - u.mean() / 2)

    def at(self, u: Array) -> _Iterate:
        """Solve for G at these multipliers."""
        self._check()
        contrasts = self._contrasts
        kappa = self._kappa
        shifted = self._fixed - (contrasts.T * u) @ contrasts
        w, vectors = np.linalg.eigh(shifted)
        vectors = contrasts @ vectors
        roots = np.sqrt(w**2 + 4 * kappa)
        # The positive root of κg² − wg − 1, in whichever form does not cancel.
        values = np.where(w < 0, 2 / (roots + np.abs(w)), (w + roots) / (2 * kappa))
        diagonal = vectors**2 @ values
        residual = diagonal - self._diagonal - self._slack(u)
        error = float(np.linalg.norm(residual) / np.sqrt(len(u)))
        return _Iterate(u, vectors, values, roots, residual, error)

    def step(self, point: _Iterate) -> _Iterate | None:
        """Newton's step, halved until it lowers the error; None if it never does."""
        direction = self._direction(point)
        for halvings in range(_MOST_HALVINGS):
            trial = self.at(point.u + direction / 2**halvings)
            if trial.error < point.error:
                return trial
        return None

    def _direction(self, point: _Iterate) -> Array:
        """Newton's direction, roughly, by conjugate gradients."""
        vectors = point.vectors
        shape = (len(point.u), len(point.u))
        slopes = np.add.outer(point.values, point.values) / np.add.outer(point.roots, point.roots)
        diagonal = np.vecdot(vectors**2 @ slopes, vectors**2) + self._compliance

        def hessian_times(p: Array) -> Array:
            self._check()
            rotated = (vectors.T * p) @ vectors
            rotated *= slopes
            return np.vecdot(vectors @ rotated, vectors) + self._slack(p)

        hessian = LinearOperator(shape, hessian_times, dtype=np.float64)
        preconditioner = LinearOperator(shape, lambda p: p / diagonal, dtype=np.float64)
        direction, _ = cg(hessian, point.residual, rtol=0.01, maxiter=200, M=preconditioner)
        return direction

    def primal(self, point: _Iterate) -> Array:
        """K₀ with G replaced; the part that distances cannot see stays as near K₀ as it can."""
        across = self._start @ self._contrasts
        inner = self._contrasts.T @ across
        lift = np.linalg.solve(inner, across.T).T
        factor = lift @ (self._contrasts.T @ point.vectors * np.sqrt(point.values))
        return self._start - lift @ across.T + factor @ factor.T
