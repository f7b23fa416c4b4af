"""Ridge regression on one kernel, for any targets at any ridges, from one eigendecomposition.

With the row weights W and a free intercept, a target y has the coefficients a = P y, where

    P = V diag(1 / (λ + ridge)) V'

and λ and W^-½ V are the eigenvalues and eigenvectors of the centred kernel W^½ K W^½. The rows g
that are held out together have the residuals (P_gg)⁻¹ a_g. A target that lacks the rows m has the
Schur complement P − P_:m (P_mm)⁻¹ P_m: in place of P, so it needs no other factorisation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, eigh, solve_triangular

from kernelweave._arrays import Array, alike_columns
from kernelweave._data.by_row import groups_by_size
from kernelweave._runtime.resources import Resources

_TINY = 1e-300
_JITTER = 1e-12  # a group with all of a target's rows would make its block singular


@dataclass
class RidgeFits:
    """A fit for each target, at the ridge whose position is in `choices`.

    `coef` and the held-out `residuals` are 0 where a target has a gap.
    """

    choices: Array
    coef: Array
    intercepts: Array
    residuals: Array


class RidgePath:
    """The ridge regressions on one kernel. Rows of the same `groups` are held out together.

    Its methods take centred targets as columns, and the ridges to choose from.
    """

    def __init__(
        self, kernel: Array, row_weights: Array, groups: Array | None, resources: Resources
    ) -> None:
        size = len(kernel)
        self._resources = resources
        self._row_weights = row_weights
        self._has_groups = groups is not None
        self.batches = groups_by_size(groups, size)
        self.shares = row_weights / row_weights.sum()
        self._means = kernel @ self.shares

        self._room = resources.memory.reserve(8 * size**2, "An eigendecomposition")
        resources.memory.require(24 * size**2, "An eigendecomposition")
        roots = np.sqrt(row_weights)
        centred = kernel - self._means
        centred -= (self._means - self._means @ self.shares)[:, None]
        centred *= np.outer(roots, roots)
        # This makes the intercept's direction the first eigenvector, which is then dropped.
        depth = 2 * np.linalg.norm(centred) or 1.0
        centred -= np.outer(roots * (depth / row_weights.sum()), roots)
        with resources.threaded_blas(size):
            values, vectors = eigh(centred.T, overwrite_a=True, driver="evd")
        self.values = values[1:]
        self.vectors = vectors[:, 1:] * roots[:, None]

    def costs(self, targets: Array, ridges: Array) -> Array:
        """How badly the kernel explains each target at its best ridge, in nats. Gaps count as 0.

        That is by the likelihood of a Gaussian process. As the likelihood rewards a kernel for
        recognising a group, with groups it is by the held-out error.
        """
        targets = np.nan_to_num(targets)
        ridges = ridges[self._stable(ridges)]
        if not len(ridges):
            return np.full(targets.shape[1], np.inf)
        if self._has_groups:
            errors = self._row_weights @ self.fit(targets, ridges).residuals ** 2
            return len(targets) * np.log(errors + _TINY) / 2
        # Between the ridges too, or a kernel would win by happening to suit one of them.
        ridges = np.geomspace(ridges.min(), ridges.max(), 4 * len(ridges) - 3)
        variances = self.values + ridges[:, None]
        with self._resources.threaded_blas(len(targets)):
            squares = (1 / variances) @ (self.vectors.T @ targets) ** 2
        volumes = np.log(variances).sum(axis=1, keepdims=True)
        return (len(self.values) * np.log(squares + _TINY) + volumes).min(axis=0) / 2

    def fit(self, targets: Array, ridges: Array) -> RidgeFits:
        """Each target's fit at the first ridge of least held-out error. NaN marks a gap."""
        stable = self._stable(ridges)
        if not len(stable):
            raise ValueError("The combined kernel is far from positive definite. Lower C.")
        gaps = np.isnan(targets)
        patterns = [columns for columns in alike_columns(gaps) if gaps[:, columns[0]].any()]
        filled = np.where(gaps, 0, targets)
        means = self.shares @ filled
        count = len(means)
        best = RidgeFits(
            np.full(count, stable[0]), np.zeros_like(filled), means.copy(), filled.copy()
        )
        least = np.full(count, np.inf)
        with self._resources.threaded_blas(len(targets)):
            projected = self.vectors.T @ filled
            for choice in stable:
                self._resources.check()
                precision = _Precision(self, ridges[choice])
                coef = precision.scaled @ projected
                residuals = _held_out(self.batches, precision.blocks, coef)
                shifts = np.zeros(count)
                for columns in patterns:
                    own = precision.without(gaps[:, columns[0]], coef[:, columns])
                    coef[:, columns], shifts[columns], residuals[:, columns] = own

                errors = self._row_weights @ residuals**2
                wins = errors < least
                least[wins] = errors[wins]
                best.choices[wins] = choice
                np.copyto(best.coef, coef, where=wins)
                np.copyto(best.residuals, residuals, where=wins)
                np.copyto(best.intercepts, means + shifts - self._means @ coef, where=wins)
        return best

    def _stable(self, ridges: Array) -> Array:
        """The positions of the ridges that outweigh any negative eigenvalues of the kernel."""
        return np.flatnonzero(ridges > -2 * self.values.min(initial=0))


class _Precision:
    """P at one ridge. `blocks` are its parts within the groups, for each of the path's batches."""

    def __init__(self, path: RidgePath, ridge: float) -> None:
        self._path = path
        self.scaled = path.vectors / (path.values + ridge)
        self.blocks = [self.scaled[rows] @ path.vectors[rows].mT for rows in path.batches]

    @cached_property
    def _whole(self) -> Array:
        return self.scaled @ self._path.vectors.T

    def without(self, gaps: Array, coef: Array) -> tuple[Array, Array, Array]:
        """From the coefficients of some targets with 0 in these gaps, those without the rows.

        That is as if each gap held its own prediction. Also returns how far this moves the targets'
        means, and their held-out residuals.
        """
        across = self._whole[gaps]
        factor = cholesky(across[:, gaps], lower=True, check_finite=False)
        inverse = solve_triangular(factor, np.eye(len(factor)), lower=True, check_finite=False)
        lost = inverse @ across
        excess = inverse.T @ (inverse @ coef[gaps])
        coef = np.where(gaps[:, None], 0, coef - across.T @ excess)

        blocks = []
        for rows, block in zip(self._path.batches, self.blocks, strict=True):
            part = lost.T[rows]
            stand_ins = np.eye(rows.shape[1]) * gaps[rows, None]
            blocks.append(block - part @ part.mT + stand_ins)
        shifts = -self._path.shares[gaps] @ excess
        return coef, shifts, _held_out(self._path.batches, blocks, coef)


def _held_out(batches: list[Array], blocks: list[Array], coef: Array) -> Array:
    """(P_gg)⁻¹ a_g for every group g."""
    divisors = np.ones(len(coef))
    residuals = coef.copy()
    for rows, block in zip(batches, blocks, strict=True):
        if rows.shape[1] == 1:
            divisors[rows[:, 0]] = np.maximum(block[:, 0, 0], _TINY)
        else:
            jitter = _JITTER * np.abs(block).max() * np.eye(rows.shape[1])
            residuals[rows] = np.linalg.inv(block + jitter) @ coef[rows]
    residuals /= divisors[:, None]
    return residuals
