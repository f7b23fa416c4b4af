"""min over a of  Σ_j w_j ‖y_j − (Sa)_j‖² + α a'Ka,  for every target and any α at once."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import matmul
from typing import Self

import numpy as np
from scipy import linalg

from kernelweave._arrays import Array, spans
from kernelweave._data.sample import Sample
from kernelweave._model.row_expansion import PlacedBasis, RowBasis
from kernelweave._runtime.devices import DeviceArray
from kernelweave._runtime.resources import Resources

_STEP = 512  # columns in one call of SciPy, which Ctrl-C has to wait for


@dataclass
class Design:
    """S and y, made on demand for some of the rows to fit, which are `rows` of the sample."""

    basis: RowBasis
    sample: Sample
    rows: Array
    weights: Array
    targets: Callable[[Array], Array]
    resources: Resources

    def __post_init__(self) -> None:
        self._placed = PlacedBasis(self.basis, self.resources.device)

    def values(self, which: Array) -> Array:
        values = self._placed.values(self.sample, self.rows[which], self.resources)
        return self.resources.device.get(values)

    def weighted(self, which: Array) -> tuple[DeviceArray, DeviceArray]:
        """S and y on the device, each row times the root of its weight."""
        device, roots = self.resources.device, np.sqrt(self.weights[which])[:, None]
        values = self._placed.values(self.sample, self.rows[which], self.resources)
        values *= device.put(roots)
        return values, device.put(self.targets(which) * roots)


@dataclass
class NormalEquations:
    """S'WS, S'Wy and y'Wy."""

    gram: Array
    moments: Array
    energy: float

    @classmethod
    def of(cls, design: Design, which: Array) -> Self:
        """Summed over blocks of these rows, so that no more than a block of S ever exists."""
        resources, size = design.resources, len(design.basis)
        device, energy = resources.device, 0.0
        gram = device.zeros((size, size))
        moments = device.zeros((size, design.targets(which[:1]).shape[1]))
        step = max(size, resources.n_threads * design.basis.block_rows(resources))
        for block in spans(len(which), step):
            values, targets = design.weighted(which[block])
            gram += resources.interruptibly(size, matmul, values.T, values)
            moments += values.T @ targets
            energy += float((targets * targets).sum())
            del values
        return cls(device.get(gram), device.get(moments), energy)

    def solve(self, penalty: Array, alpha: float) -> Array:
        """The coefficients, as (n_centres, n_targets)."""
        try:
            factor = np.linalg.cholesky(self.gram + alpha * penalty)
        except np.linalg.LinAlgError:  # α is lost in the rounding of S'WS
            return Spectrum.of(self.gram, self.moments, penalty).coef(alpha)
        return linalg.cho_solve((factor.T, False), self.moments, check_finite=False)

    def minimum(self, coef: Array) -> float:
        """The objective, summed over targets, given the coefficients that minimise it."""
        return max(self.energy - float(np.vdot(self.moments, coef)), 0.0)


@dataclass
class Spectrum:
    """(S'WS + αK)⁻¹ = vectors Diag(1 / (values + α)) vectors', and vectors' S'Wy."""

    values: Array
    vectors: Array
    moments: Array

    @classmethod
    def of(cls, gram: Array, moments: Array, penalty: Array) -> Self:
        # SciPy would do this in one call, during which no other thread could see Ctrl-C.
        whitened, factor = gram.copy(), np.linalg.cholesky(penalty)
        _divide(whitened, factor, "N")
        _divide(whitened.T, factor, "N")
        del factor  # making it again costs little, and the next step is the peak of memory
        values, vectors = np.linalg.eigh(whitened)
        _divide(vectors, np.linalg.cholesky(penalty), "T")
        # What rounding cannot tell from 0 must not be magnified by a tiny α.
        floor = np.finfo(np.float64).eps * values[-1]
        return cls(np.maximum(values, floor), vectors, vectors.T @ moments)

    def coef(self, alpha: float) -> Array:
        return self.vectors @ (self.moments / (self.values + alpha)[:, None])

    def held_out_residuals(
        self, values: Array, targets: Array, centres: Array, alphas: list[float]
    ) -> Array:
        """Each unit's weighted residuals in a fit without its rows and its basis functions.

        `values` and `targets` are weighted and shaped (n_units, n_rows, ·); `centres` is
        (n_units, n_own). The result is (n_alphas, n_units, n_rows, n_targets).

        With P = (S'WS + αK)⁻¹ and Z the unit's rows of S above the unit vectors of its centres,
        (Diag(1, 0) − ZPZ') x = (y, 0) − Za. The top of x is the residuals, and the bottom is the
        multipliers that hold the centres' coefficients at 0.
        """
        n_units, n_rows, size = values.shape
        rotated = (values.reshape(-1, size) @ self.vectors).reshape(values.shape)
        stacked = np.concatenate([rotated, self.vectors[centres]], axis=1)
        is_row = np.diag(np.arange(stacked.shape[1]) < n_rows)
        wanted = np.pad(targets, ((0, 0), (0, centres.shape[1]), (0, 0)))
        residuals = np.empty((len(alphas), n_units, n_rows, targets.shape[2]))
        for out, alpha in zip(residuals, alphas, strict=True):
            scaled = stacked / (self.values + alpha)
            fitted = (scaled.reshape(-1, size) @ self.moments).reshape(wanted.shape)
            out[:] = np.linalg.solve(is_row - scaled @ stacked.mT, wanted - fitted)[:, :n_rows]
        return residuals


def _divide(matrix: Array, lower: Array, trans: str) -> None:
    """Multiply the matrix, in place, by the inverse of a triangle ("N") or of its transpose."""
    for columns in spans(matrix.shape[1], _STEP):
        matrix[:, columns] = linalg.solve_triangular(
            lower, matrix[:, columns], trans, lower=True, check_finite=False
        )
