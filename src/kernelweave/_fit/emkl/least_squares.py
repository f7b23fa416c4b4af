"""min over a of  Σ_j w_j ‖y_j − (Sa)_j‖² + α a'Ka,  for every target and any α at once.

`LeaveOut` scores training rows by fits that lack them, their group and their basis functions.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil
from operator import matmul
from typing import Self

import numpy as np
from scipy import linalg

from kernelweave._arrays import Array, spans
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import evenly_spaced, strata_by_content, stratified_sample
from kernelweave._fit.emkl.rows import DistinctRows
from kernelweave._model.row_expansion import PlacedBasis, RowBasis
from kernelweave._runtime.devices import DeviceArray
from kernelweave._runtime.resources import Resources

_STEP = 512  # columns in one call of SciPy, which Ctrl-C has to wait for
SCORED_ROWS = 3000
_SCORED_PER_GROUP = 600
_BATCH_ROWS = 64


@dataclass
class DesignMatrix:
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
        """These rows of S, on the host."""
        values = self._placed.values(self.sample, self.rows[which], self.resources)
        return self.resources.device.get(values)

    def weighted(self, which: Array) -> tuple[DeviceArray, DeviceArray]:
        """S and y on the device, each row times the root of its weight."""
        device = self.resources.device
        roots = np.sqrt(self.weights[which])[:, None]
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
    def of(cls, design: DesignMatrix, which: Array) -> Self:
        """The equations of these rows, summed so that no more than a block of S ever exists."""
        resources = design.resources
        size = len(design.basis)
        device = resources.device
        energy = 0.0
        gram = device.zeros((size, size))
        n_targets = design.targets(which[:1]).shape[1]
        moments = device.zeros((size, n_targets))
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
            return Eigenbasis.of(self.gram, self.moments, penalty).coef(alpha)
        return linalg.cho_solve((factor.T, False), self.moments, check_finite=False)

    def minimum(self, coef: Array) -> float:
        """The objective, summed over targets, given the coefficients that minimise it."""
        return max(self.energy - float(np.vdot(self.moments, coef)), 0.0)


@dataclass
class Eigenbasis:
    """The generalised eigenvectors of S'WS and K, which solve the equations for every α.

    (S'WS + αK)⁻¹ = vectors Diag(1 / (values + α)) vectors', and `moments` is vectors' S'Wy.
    """

    values: Array
    vectors: Array
    moments: Array

    @classmethod
    def of(cls, gram: Array, moments: Array, penalty: Array) -> Self:
        # SciPy would do this in one call, during which no other thread could see Ctrl-C.
        whitened = gram.copy()
        factor = np.linalg.cholesky(penalty)
        _divide(whitened, factor, "N")
        _divide(whitened.T, factor, "N")
        del factor  # making it again costs little, and the next step is the peak of memory
        values, vectors = np.linalg.eigh(whitened)
        _divide(vectors, np.linalg.cholesky(penalty), "T")
        # What rounding cannot tell from 0 must not be magnified by a tiny α.
        floor = np.finfo(np.float64).eps * values[-1]
        return cls(np.maximum(values, floor), vectors, vectors.T @ moments)

    def coef(self, alpha: float) -> Array:
        """The coefficients, as (n_centres, n_targets)."""
        return self.vectors @ (self.moments / (self.values + alpha)[:, None])

    def held_out_residuals(
        self, values: Array, targets: Array, centres: Array, alphas: list[float]
    ) -> Array:
        """Each unit's weighted residuals in a fit without its rows and its basis functions.

        `values` and `targets` are weighted and shaped (n_units, n_rows, ·); `centres` is
        (n_units, n_centres). The result is (n_alphas, n_units, n_rows, n_targets).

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


@dataclass
class _Unit:
    """Rows that leave together, the centres that no other row equals, and the rows to score."""

    rows: Array
    centres: Array
    scored: Array


class LeaveOut:
    """Holds out each row or group in turn; of many, a sample. The fits keep all other rows.

    `targets` holds the scored rows, weighted to stand for all.
    """

    def __init__(self, distinct: DistinctRows, centres: Array) -> None:
        targets = distinct.targets
        points = distinct.points
        members, factors = _rows_alone(distinct) if targets.groups is None else _groups(distinct)
        centre_of = np.full(distinct.n_points, -1)
        centre_of[points[centres]] = np.arange(len(centres))
        sizes = np.bincount(points)
        self._units = []
        for rows in members:
            held, counts = np.unique(points[rows], return_counts=True)
            leaving = centre_of[held[counts == sizes[held]]]
            scored = evenly_spaced(rows, _SCORED_PER_GROUP)
            self._units.append(_Unit(rows, leaving[leaving >= 0], scored))
        self._scored = np.sort(np.concatenate([unit.scored for unit in self._units]))
        weights = targets.weights[self._scored]
        for unit, factor in zip(self._units, factors, strict=True):
            weights[self._scored.searchsorted(unit.scored)] *= factor
        self.targets = replace(targets.take(self._scored), weights=weights)

    def scores(
        self, design: DesignMatrix, equations: NormalEquations, penalty: Array, alphas: list[float]
    ) -> Array:
        """The held-out scores, as (n_alphas, n_scored_rows, n_targets)."""
        scores = np.empty((len(alphas), len(self._scored), equations.moments.shape[1]))
        # The formula solves a system as large as the unit, so a large unit is refitted.
        largest = min(max(len(penalty) // 2, _BATCH_ROWS), _SCORED_PER_GROUP)
        by_shape = defaultdict(list)
        for unit in self._units:
            if len(unit.rows) > largest:
                refitted = _refitted(unit, design, equations, penalty, alphas)
                scores[:, self._scored.searchsorted(unit.scored)] = refitted
            else:
                by_shape[len(unit.rows), len(unit.centres)].append(unit)
        if not by_shape:
            return scores
        resources = design.resources
        eigen = resources.interruptibly(
            len(penalty), Eigenbasis.of, equations.gram, equations.moments, penalty
        )

        def score(units: list[_Unit]) -> None:
            rows = np.concatenate([unit.rows for unit in units])
            shape = (len(units), len(units[0].rows), -1)
            values, targets = design.weighted(rows)
            values = resources.device.get(values).reshape(shape)
            targets = resources.device.get(targets).reshape(shape)
            centres = np.array([unit.centres for unit in units])
            fitted = targets - eigen.held_out_residuals(values, targets, centres, alphas)
            fitted = fitted.reshape(len(alphas), len(rows), -1)
            roots = np.sqrt(design.weights[rows])[:, None]
            scores[:, self._scored.searchsorted(rows)] = fitted / roots

        step = min(_BATCH_ROWS, design.basis.block_rows(resources))
        for (n_rows, _), units in by_shape.items():
            batches = [units[batch] for batch in spans(len(units), step // n_rows)]
            threads_pay = n_rows <= step and len(penalty) > 400
            resources.map(score, batches, threads=threads_pay)
        return scores


def _rows_alone(distinct: DistinctRows) -> tuple[list[Array], Array]:
    """Some rows, each in a unit of its own, and how many rows each stands for."""
    rows = np.arange(len(distinct.rows))
    factors = np.ones(len(distinct.rows))
    if len(rows) > SCORED_ROWS:
        rows, factors = stratified_sample(distinct.ranks, distinct.targets.strata, SCORED_ROWS)
    return list(rows[:, None]), factors


def _groups(distinct: DistinctRows) -> tuple[list[Array], Array]:
    """The rows of some groups, and how many rows each of a group's scored rows stands for."""
    assert distinct.targets.groups is not None
    groups = np.unique(distinct.targets.groups, return_inverse=True)[1]
    ranks = distinct.ranks
    sizes = np.bincount(groups)
    strata = strata_by_content(distinct.targets.strata, ranks)
    scored = np.minimum(sizes, _SCORED_PER_GROUP)
    mean_strata = np.bincount(groups, strata) / sizes
    ordered = np.lexsort((np.bincount(groups, ranks), mean_strata))
    n_chosen = ceil(len(sizes) * SCORED_ROWS / scored.sum())
    chosen = evenly_spaced(ordered, n_chosen)
    rows = np.lexsort((ranks, strata, groups))
    ends = np.cumsum(sizes)
    members = [rows[ends[k] - sizes[k] : ends[k]] for k in chosen]
    return members, (sizes / scored)[chosen]


def _refitted(
    unit: _Unit, design: DesignMatrix, whole: NormalEquations, penalty: Array, alphas: list[float]
) -> Array:
    """The unit's held-out scores, from equations solved again without it."""
    kept = np.setdiff1d(np.arange(len(penalty)), unit.centres)
    scores = np.zeros((len(alphas), len(unit.scored), whole.moments.shape[1]))
    if not len(kept):
        return scores
    lost = NormalEquations.of(design, unit.rows)
    block = np.ix_(kept, kept)
    gram = (whole.gram - lost.gram)[block]
    moments = (whole.moments - lost.moments)[kept]
    del lost
    eigen = design.resources.interruptibly(len(kept), Eigenbasis.of, gram, moments, penalty[block])
    coef = np.array([eigen.coef(alpha) for alpha in alphas])
    for rows in spans(len(unit.scored), design.basis.block_rows(design.resources)):
        scores[:, rows] = design.values(unit.scored[rows])[:, kept] @ coef
    return scores
